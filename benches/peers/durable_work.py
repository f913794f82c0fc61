"""Asynchronous calls and state, on the embedded store and on PostgreSQL, with real syncs."""

import http.client
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import postgres
import tools
from cold import Platform
from processes import Stage, memory_kb, program, wait_for

DBOS = "dbos==3.9.0"
CLIENTS = 64
CALLS = 20_000
DBOS_CALLS = 2_000
# How many calls may run at once. The first is Fissile's default.
CONCURRENCIES = (32, 256)
SAMPLES = 200
BACKLOG = 1_000_000
ASYNC = {"X-Fission-Invoke-Mode": "async"}

NOOP = "def main():\n    return ''\n"
SLOW = "import time\ndef main():\n    time.sleep(0.1)\n    return ''\n"
REPORTS_ITS_START = """
import socket, time
report = socket.socket(type=socket.SOCK_DGRAM)
def main():
    report.sendto(str(time.monotonic()).encode(), ("127.0.0.1", {port}))
    return ""
"""
TIMES_STATE_READS = """
import statistics, time
import fissile
def main():
    fissile.state.set("key", "value")
    times = []
    for _ in range({samples}):
        began = time.monotonic()
        assert fissile.state.get("key") == "value"
        times.append(time.monotonic() - began)
    return str(statistics.median(times))
"""


class Subject:
    """A platform on one of the stores, with the functions that are measured."""

    def __init__(self, stage: Stage, database_url: str | None) -> None:
        self.name = "PostgreSQL" if database_url else "embedded"
        own_stage = stage.enter_context(Stage(stage.binaries))
        self.platform = Platform(own_stage, [f"--database-url={database_url}"] if database_url else [])
        self.starts = own_stage.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.starts.bind(("127.0.0.1", 0))
        self.starts.settimeout(60)

        self.platform.run("env create --name python --image fission/python-env")
        self.platform.create("noop", "python", NOOP)
        self.platform.create("slow", "python", SLOW)
        self.platform.create("start", "python", REPORTS_ITS_START.format(port=self.starts.getsockname()[1]))
        self.platform.create("reads", "python", TIMES_STATE_READS.format(samples=5 * SAMPLES))
        self.platform.run("function update --name reads --state --wait")
        self.platform.wait_until_ready("python")

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.platform.port, timeout=120)

    def submit(self, function: str, calls: int) -> None:
        url = f"http://127.0.0.1:{self.platform.port}/{function}"
        flags = ["--h1", f"-c{CLIENTS}", f"-n{calls}", *(f"-H{name}: {value}" for name, value in ASYNC.items())]
        report = subprocess.check_output([program("h2load"), *flags, url], text=True)
        if f"status codes: {calls} 2xx" not in report:
            sys.exit(f"calls were refused: {report}")

    def queue(self, function: str) -> dict[str, int]:
        return dict(next(queue for queue in self.platform.objects("invocation queues") if queue["name"] == function))

    def calls_per_second(self, concurrency: int) -> float:
        def is_empty() -> bool:
            queue = self.queue("noop")
            assert queue["dead"] == 0
            return queue["pending"] + queue["running"] == 0

        self.platform.run(f"function update --name noop --async-max-concurrency {concurrency}")
        began = time.monotonic()
        self.submit("noop", CALLS)
        wait_for("the calls to finish", is_empty, pause=0.1)
        return CALLS / (time.monotonic() - began)

    def seconds_to_start(self) -> tuple[float, float]:
        """The medians from the 202, and from the request's being sent, to the function's first line."""
        connection = self.connect()
        from_reply, from_request = [], []
        for _ in range(SAMPLES):
            time.sleep(0.02)
            sent = time.monotonic()
            request(connection, "/start", ASYNC)
            replied = time.monotonic()
            started = float(self.starts.recv(100))
            from_reply.append(started - replied)
            from_request.append(started - sent)
        return statistics.median(from_reply), statistics.median(from_request)

    def seconds_for_request(self, pause: float = 0) -> float:
        connection = self.connect()
        return median_seconds(lambda: request(connection, "/noop", {}), pause)

    def seconds_for_state_read(self) -> float:
        return float(request(self.connect(), "/reads", {}))


def request(connection: http.client.HTTPConnection, path: str, headers: dict[str, str]) -> bytes:
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    body = response.read()
    assert response.status in (200, 202), (response.status, body)
    return body


def median_seconds(action: Callable[[], object], pause: float) -> float:
    times = []
    for _ in range(SAMPLES if pause else 5 * SAMPLES):
        time.sleep(pause)
        began = time.monotonic()
        action()
        times.append(time.monotonic() - began)
    return statistics.median(times)


def seconds_for_sync(stage: Stage) -> float:
    with open(stage.folder / "synced", "wb", buffering=0) as file:

        def write_and_sync() -> None:
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())

        return median_seconds(write_and_sync, pause=0.02)


def dbos_calls_per_second(python: Path, url: str, concurrency: int) -> float:
    script = Path(__file__).with_name("dbos_queue.py")
    return float(subprocess.check_output([python, script, url, str(DBOS_CALLS), str(CLIENTS), str(concurrency)]))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"


def run(stage: Stage, rounds: int) -> None:
    url = postgres.start(stage).url
    python = tools.python_with(DBOS)
    subjects = [Subject(stage, None), Subject(stage, url)]

    print(f"One sync of 4 KiB: {milliseconds(seconds_for_sync(stage))}")
    for subject in subjects:
        from_reply, from_request = map(milliseconds, subject.seconds_to_start())
        print(f"{subject.name}: the function starts {from_reply} after the 202, and {from_request} after the request")
        pairs = [(subject.seconds_for_state_read(), subject.seconds_for_request()) for _ in range(rounds)]
        read, noop = (milliseconds(statistics.median(times)) for times in zip(*pairs, strict=True))
        print(f"{subject.name}: a state read takes {read}, and a warm no-op request {noop}", flush=True)

    for concurrency in CONCURRENCIES:
        rates: dict[str, list[int]] = {}
        for _ in range(rounds):
            for subject in subjects:
                rates.setdefault(subject.name, []).append(round(subject.calls_per_second(concurrency)))
            rates.setdefault("DBOS", []).append(round(dbos_calls_per_second(python, url, concurrency)))
        for name, each in rates.items():
            median = statistics.median(each)
            print(f"{name}, {concurrency} at once: {median:.0f} calls accepted and finished each second, of {each}")


def backlog(stage: Stage) -> None:
    """A function that takes 100 ms works through its calls, while a neighbour is measured."""
    for url in (None, postgres.start(stage).url):
        with Stage(stage.binaries) as own_stage:
            subject = Subject(own_stage, url)
            submitted = 0
            for total in (0, BACKLOG // 10, BACKLOG + BACKLOG // 25):
                if total:
                    subject.submit("slow", total - submitted)
                    submitted = total
                    time.sleep(5)
                print(
                    f"{subject.name}, {subject.queue('slow')['pending'] if total else 0} calls waiting: "
                    f"{memory_kb(subject.platform.pid, 'RssAnon') // 1024} MB; "
                    f"a neighbour's request takes {milliseconds(subject.seconds_for_request(pause=0.02))}, "
                    f"and its asynchronous call starts in {milliseconds(subject.seconds_to_start()[1])}",
                    flush=True,
                )
