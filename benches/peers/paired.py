"""Compares two proxies by requests served per CPU-second.

Both are pinned to one core and loaded at the same moment from another, so a noisy machine slows
both alike.
"""

import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from processes import LOAD_CORE, Stage, cpu_seconds, program


@dataclass
class Proxy:
    name: str
    pid: int
    port: int
    tls_port: int
    http2_port: int


Load = Callable[[Proxy], list[str]]


@dataclass
class Comparison:
    ratio: float
    """Above 1, the first proxy is cheaper."""
    microseconds: tuple[float, float]


def wrk(path: str = "/bench", connections: int = 64, script: str | None = None, tls: bool = False) -> Load:
    def command(proxy: Proxy) -> list[str]:
        url = f"https://127.0.0.1:{proxy.tls_port}" if tls else f"http://127.0.0.1:{proxy.port}"
        flags = ["-s", script] if script else []
        return [program("wrk"), "-t1", f"-c{connections}", "-d2s", "--timeout=20s", *flags, url + path]

    return command


def h2load(path: str = "/bench", flags: Sequence[str] = ()) -> Load:
    return lambda proxy: [program("h2load"), "-c8", "-m8", "-D2", *flags, f"http://127.0.0.1:{proxy.http2_port}{path}"]


def streams(stage: Stage, protocol: str, connections: int) -> Load:
    command = [str(stage.binaries / "bench-streams"), protocol, f"--connections={connections}", "--seconds=2"]
    return lambda proxy: [*command, f"127.0.0.1:{proxy.port}"]


def start(command: list[str]) -> subprocess.Popen[str]:
    return subprocess.Popen(["taskset", "-c", LOAD_CORE, *command], stdout=subprocess.PIPE, text=True)


def served(load: subprocess.Popen[str]) -> int:
    report = load.communicate()[0]
    count = re.search(r"(\d+) (messages|requests in|succeeded, 0 failed)", report)
    if count is None or count[1] == "0" or "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"requests failed: {report}")
    return int(count[1])


def compare(first: Proxy, second: Proxy, load: Load, rounds: int) -> Comparison:
    def measure() -> tuple[float, float]:
        before = cpu_seconds(first.pid), cpu_seconds(second.pid)
        loads = start(load(first)), start(load(second))
        counts = served(loads[0]), served(loads[1])
        spent = cpu_seconds(first.pid) - before[0], cpu_seconds(second.pid) - before[1]
        return spent[0] / counts[0] * 1e6, spent[1] / counts[1] * 1e6

    measure()  # Warms up.
    costs = [measure() for _ in range(rounds)]
    ours, theirs = zip(*costs, strict=True)
    return Comparison(statistics.median(b / a for a, b in costs), (statistics.median(ours), statistics.median(theirs)))
