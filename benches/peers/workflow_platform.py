"""A platform on one of the stores, for the benchmarks of workflows."""

import http.client
import json
import re
import subprocess
import sys
from typing import Any

from cold import Platform
from durable_work import CLIENTS, NOOP
from processes import Stage, get, program

NOOP_TASK = {"type": "Task", "function": {"name": "noop"}}


class WorkflowPlatform(Platform):
    def __init__(self, stage: Stage, database_url: str | None) -> None:
        own_stage = stage.enter_context(Stage(stage.binaries))
        super().__init__(own_stage, [f"--database-url={database_url}"] if database_url else [])
        self.name = "PostgreSQL" if database_url else "embedded"
        self.run("env create --name python --image fission/python-env")
        self.create("noop", "python", NOOP)

    def create_workflow(self, name: str, states: dict[str, Any], mode: str = "sync") -> None:
        """Creates a workflow that starts at its first state, and its route, /NAME."""
        spec = {"startAt": next(iter(states)), "timeout": "168h", "states": states}
        self.run(f"workflow create --name {name} -f {self.stage.write(f'{name}.json', json.dumps(spec))}")
        mode_flag = "--invocation-mode async" if mode == "async" else ""
        self.run(f"route create --name {name} --url /{name} --method GET --method POST --workflow {name} {mode_flag}")

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def load(self, workflow: str, *flags: str) -> int:
        """Starts runs from many clients, for as long as h2load's flags say. Returns how many were answered."""
        url = f"http://127.0.0.1:{self.port}/{workflow}"
        report = subprocess.check_output([program("h2load"), "--h1", f"-c{CLIENTS}", *flags, url], text=True)
        answered = re.search(r"(\d+) succeeded, 0 failed, 0 errored", report)
        if answered is None or "0 3xx, 0 4xx, 0 5xx" not in report:
            sys.exit(f"runs were refused: {report}")
        return int(answered[1])

    def succeeded_runs(self, workflow: str) -> int:
        port = int(json.loads((self.home / "listeners.json").read_text())["metrics"].split(":")[1])
        parts = ("fissile_workflow_runs_total{", f'workflow="{workflow}"', 'phase="Succeeded"')
        lines = get(port, "/metrics")[1].decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if all(part in line for part in parts))


def post(connection: http.client.HTTPConnection, path: str, document: Any, expected_status: int = 200) -> Any:
    connection.request("POST", path, json.dumps(document), {"Content-Type": "application/json"})
    response = connection.getresponse()
    body = response.read()
    assert response.status == expected_status, (response.status, body)
    return json.loads(body)
