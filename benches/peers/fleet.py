"""One daemon with 10,000 functions and routes, and 50 simulated routers."""

import base64
import http.client
import json
import ssl
import statistics
import time

from processes import Stage, cpu_seconds, free_port, get, memory_kb, wait_for

FUNCTIONS, ROUTERS, CHANGES = 10_000, 50, 400


class Daemon:
    def __init__(self, stage: Stage) -> None:
        self.home = stage.folder / "home"
        api, self.feed, metrics = free_port(), free_port(), free_port()
        ports = {"api": api, "feed": self.feed, "metrics": metrics}
        flags = [f"--{name}-listen=127.0.0.1:{port}" for name, port in ports.items()]
        self.pid = stage.start([stage.binaries / "fissile-control", *flags], None, FISSILE_HOME=str(self.home)).pid
        wait_for("the daemon", lambda: get(metrics, "/readyz")[0] == 200)
        self.token = (self.home / "token").read_text().strip()
        context = ssl.create_default_context(cafile=self.home / "ca.crt")
        self.connection = http.client.HTTPSConnection("127.0.0.1", api, context=context)

    def send(self, method: str, path: str, body: object) -> None:
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        url = f"/apis/fission.io/v1/namespaces/default/{path}"
        self.connection.request(method, url, json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status < 300, answer

    def create(self, kind: str, name: str, spec: object) -> None:
        body = {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.send("POST", kind.lower() + "s", body)

    def cpu_share(self, seconds: float) -> float:
        before = cpu_seconds(self.pid)
        time.sleep(seconds)
        return (cpu_seconds(self.pid) - before) / seconds


def run(stage: Stage) -> None:
    daemon, environment, start = Daemon(stage), {"name": "sh"}, time.monotonic()
    daemon.create("Environment", "sh", {"version": 3, "poolsize": 1, "runtime": {"image": "fission/binary-env"}})
    code = {"type": "literal", "literal": base64.b64encode(b"echo hello").decode()}
    daemon.create("Package", "hello", {"environment": environment, "deployment": code})
    for n in range(FUNCTIONS):
        daemon.create("Function", f"f{n}", {"environment": environment, "package": {"packageref": {"name": "hello"}}})
        target = {"type": "name", "name": f"f{n}"}
        daemon.create("HTTPTrigger", f"r{n}", {"relativeurl": f"/{n}", "methods": ["GET"], "functionref": target})
    print(f"Created {FUNCTIONS} functions and routes in {time.monotonic() - start:.0f} s")
    wait_for("the statuses to be written", lambda: daemon.cpu_share(1) < 0.05)

    command = [str(stage.binaries / "bench-routers"), f"http://127.0.0.1:{daemon.feed}", f"--count={ROUTERS}"]
    start, token = time.monotonic(), (daemon.home / "feed-token").read_text()
    reached = stage.start(command, None, FISSILE_FEED_TOKEN=token).stdout
    assert reached and reached.readline() == "synced\n"
    print(f"{ROUTERS} routers had their snapshots in {time.monotonic() - start:.2f} s")
    print(f"Idle: {daemon.cpu_share(20):.2%} of a core, {memory_kb(daemon.pid) / 1024:.0f} MB")

    times = []
    for n in range(CHANGES):
        start = time.monotonic()
        if n % 2:
            daemon.send("PATCH", f"httptriggers/r{n}", {"spec": {"relativeurl": f"/moved/{n}"}})
        else:
            daemon.send("PATCH", f"functions/f{n}", {"spec": {"functionTimeout": 7}})
        changed = f"default/r{n}\n" if n % 2 else f"f{n}\n"
        assert changed in iter(reached.readline, "")
        times.append((time.monotonic() - start) * 1000)
        time.sleep(0.02)
    median, tail = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"From an API write to the last router: median {median:.1f} ms, p99 {tail:.1f} ms")
