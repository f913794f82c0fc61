"""Starts the programs of a benchmark, pins them, reads their costs, and stops them."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

PROXY_CORE, LOAD_CORE = (str(core) for core in (sorted(os.sched_getaffinity(0)) * 2)[:2])
REQUEST = b"GET /bench HTTP/1.1\r\nHost: bench\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n"
PACKAGES = {"h2load": "nghttp2-client"}


def program(name: str) -> str:
    """Finds a program, in the folders where Debian puts servers too."""
    found = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    return found or sys.exit(f"{name} is missing: apt-get install {PACKAGES.get(name, name)}")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def get(port: int, path: str) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def call(port: int, request: bytes = REQUEST) -> socket.socket:
    caller = socket.create_connection(("127.0.0.1", port), timeout=60)
    caller.sendall(request)
    return caller


def wait_for(what: str, condition: Callable[[], bool], pause: float = 0.02) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except OSError:
            pass
        time.sleep(pause)
    sys.exit(f"timed out waiting for {what}")


def cpu_seconds(pid: int) -> float:
    """Reads the process's CPU clock, whose id is made as clock_getcpuclockid(3) makes it."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_kb(pid: int, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))


class Stage(ExitStack):
    """A scratch folder and the processes started in it, which all end with the `with` block."""

    def __init__(self, binaries: Path) -> None:
        super().__init__()
        self.binaries = binaries
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fissile-bench-")))

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def start(self, command: Sequence[str | Path], core: str | None, **variables: str) -> subprocess.Popen[str]:
        pin = ["taskset", "-c", core] if core else []
        process = subprocess.Popen(
            [*pin, *command],
            cwd=self.folder,
            env={**os.environ, "RUST_LOG": "error", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.callback(process.communicate)
        self.callback(process.kill)
        return process
