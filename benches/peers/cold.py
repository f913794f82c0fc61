"""Cold starts and scale-out, on `fissile up` with default settings."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import paired
from processes import Stage, call, get, wait_for

CODE = {
    "python": ("fission/python-env", "def main():\n    return 'hello'\n"),
    "node": ("fission/node-env", "module.exports = async () => ({ status: 200, body: 'hello' });\n"),
}
SLEEPER = "import time\ndef main():\n    time.sleep(5)\n    return 'slept'\n"


class Platform:
    def __init__(self, stage: Stage, flags: Sequence[str] = (), core: str | None = None) -> None:
        self.stage, self.home = stage, stage.folder / "home"
        listeners = [f"--{name}listen=127.0.0.1:0" for name in ("", "internal-", "api-", "metrics-")]
        command = [str(stage.binaries / "fissile"), "up", "-v0", *listeners, *flags]
        self.pid = stage.start(command, core, FISSILE_HOME=str(self.home)).pid
        wait_for("the platform", (self.home / "listeners.json").exists)
        self.port = int(json.loads((self.home / "listeners.json").read_text())["router"].split(":")[1])

    def run(self, line: str) -> str:
        command = [str(self.stage.binaries / "fissile"), *line.split()]
        variables = {**os.environ, "FISSILE_HOME": str(self.home)}
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"`fissile {line}` failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def objects(self, line: str) -> list[Any]:
        return list(json.loads(self.run(f"{line} -o json")))

    def create(self, name: str, environment: str, code: str) -> None:
        """Creates a function and its route, /NAME."""
        self.run(
            f"function create --name {name} --env {environment} --url /{name} --code {self.stage.write(name, code)}"
        )

    def deploy(self, name: str, environment: str, code: str) -> None:
        """Returns when the pool has had time to refill."""
        self.create(name, environment, code)
        time.sleep(1)

    def pods(self, environment: str) -> list[Any]:
        """An environment's live instances, with those of its pool. The platform also lists some that have ended."""
        listed = self.objects(f"env pods --name {environment}")
        return [pod for pod in listed if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def has_only_pool(self, environment: str) -> bool:
        return all(is_pooled(pod) for pod in self.pods(environment))

    def wait_until_ready(self, environment: str) -> None:
        """Waits for every route and for a full pool, without calling a function."""
        specs = {found["metadata"]["name"]: found["spec"] for found in self.objects("env list")}

        def pool_is_full() -> bool:
            ready = [pod for pod in self.pods(environment) if is_pooled(pod) and is_ready(pod)]
            return bool(len(ready) >= specs[environment]["poolsize"])

        wait_for("the routes", lambda: all(is_ready(route) for route in self.objects("route list")), pause=0.2)
        wait_for(f"the {environment} pool", pool_is_full, pause=0.2)
        # For the work that follows readiness, such as writing statuses, to end.
        time.sleep(1)

    def first_response(self, name: str, environment: str, code: str) -> float:
        self.deploy(name, environment, code)
        with call(self.port, b"") as caller:
            start = time.perf_counter()
            caller.sendall(request(name))
            assert caller.recv(4096).startswith(b"HTTP/1.1 200")
            return (time.perf_counter() - start) * 1000

    def at_once(self, name: str, count: int) -> str:
        start = time.perf_counter()
        callers = [self.stage.enter_context(call(self.port, request(name))) for _ in range(count)]
        good = sum(caller.recv(4096).startswith(b"HTTP/1.1 200") for caller in callers)
        return f"{good} of {count} answered in {time.perf_counter() - start:.2f} s on {self.instances(name)} instances"

    def instances(self, name: str) -> int:
        return len(self.run(f"function pods --name {name}").splitlines()) - 1


def is_pooled(pod: Any) -> bool:
    return bool(pod["metadata"]["labels"].get("managed") == "true")


def is_ready(resource: Any) -> bool:
    conditions = resource.get("status", {}).get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def request(name: str) -> bytes:
    return f"GET /{name} HTTP/1.1\r\nHost: bench\r\n\r\n".encode()


def run(stage: Stage) -> None:
    platform = Platform(stage)
    for language, (image, code) in CODE.items():
        platform.run(f"env create --name {language} --image {image}")
        platform.run(f"env create --name {language}-afresh --image {image} --poolsize 0")
        platform.deploy(f"{language}-first", language, code)
        assert get(platform.port, f"/{language}-first")[0] == 200
        pooled = statistics.median(platform.first_response(f"{language}-{n}", language, code) for n in range(15))
        afresh = statistics.median(
            platform.first_response(f"{language}-a{n}", f"{language}-afresh", code) for n in range(5)
        )
        print(
            f"{language}: first response {pooled:.1f} ms from a pool, {afresh:.0f} ms afresh (1/{afresh / pooled:.0f})"
        )

        platform.deploy(f"{language}-burst", language, code)
        print(f"{language}, a cold burst: {platform.at_once(f'{language}-burst', 1000)}")
        platform.deploy(f"{language}-loop", language, code)
        url = f"http://127.0.0.1:{platform.port}/{language}-loop"
        served = paired.served(paired.start(["wrk", "-t1", "-c64", "-d5s", url]))
        instances = platform.instances(f"{language}-loop")
        print(f"{language}, 64 looping clients: {served} answered in 5 s on {instances} instances")
    platform.run("env create --name shell --image fission/binary-env")
    for environment, code in {"shell": "sleep 5", "python": SLEEPER}.items():
        platform.deploy(f"{environment}-sleeper", environment, code)
        print(f"{environment}, requests that sleep for 5 s: {platform.at_once(f'{environment}-sleeper', 30)}")
