#!/usr/bin/env python3
"""Measures idle WebAssembly functions on a scratch platform: their memory, and their first response
through the router beside a cold Python function's. Linux only.

`fissile` and `fissile-wasm-env` must be release builds on PATH. Every function has a module of its
own and an idle timeout of a second, so each timed request finds its code unmapped.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HELLO = Path(__file__).resolve().parents[2] / "examples/wasm/hello.wat"
# Longer than the idle timeout and the sweep that follows it.
IDLE_SECONDS = 2.5
# Between timed requests, so that each finds the threads asleep.
PAUSE_SECONDS = 0.02
PER_ROUND = 10


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"never happened: {what}")
        time.sleep(0.25)


def fissile(*arguments: object) -> str:
    done = subprocess.run(["fissile", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def deploy(name: str, environment: str, code: Path) -> None:
    placement = ["--name", name, "--env", environment, "--url", f"/{name}", "--method", "GET"]
    fissile("function", "create", *placement, "--code", code, "--idletimeout", 1)


def instances() -> dict[str, int]:
    listed = json.loads(fissile("function", "list", "-o", "json"))
    return {it["metadata"]["name"]: it.get("status", {}).get("instances", 0) for it in listed}


@contextlib.contextmanager
def platform(home: Path) -> Iterator[tuple[int, int]]:
    """Gives the platform's process id and the router's port."""
    os.environ["FISSILE_HOME"] = str(home)
    listeners = [f"--{kind}listen=127.0.0.1:0" for kind in ("", "internal-", "api-", "metrics-")]
    with subprocess.Popen(["fissile", "up", *listeners], stderr=subprocess.DEVNULL) as process:
        try:
            record = home / "listeners.json"
            wait_until("the platform starts", lambda: record.exists() or process.poll() is not None)
            yield process.pid, int(json.loads(record.read_text())["router"].rpartition(":")[2])
        finally:
            process.terminate()


def megabytes(pid: int) -> float:
    """The resident memory of a process and all below it."""
    status = Path(f"/proc/{pid}/status").read_text()
    children = [
        int(it) for task in Path(f"/proc/{pid}/task").iterdir() for it in (task / "children").read_text().split()
    ]
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6 + sum(map(megabytes, children))


def respond(port: int, name: str) -> float:
    """Milliseconds from sending a request on an open connection to having the greeting."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as stream:
        request, reply = f"GET /{name} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode(), b""
        time.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        stream.sendall(request)
        while b"!\n" not in reply:
            more = stream.recv(65536)
            reply += more
            if not more or not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{name} answered {reply!r}")
        return (time.perf_counter() - began) * 1000


def measure(scratch: Path, count: int, rounds: int, others: list[Path]) -> None:
    def add(number: int) -> None:
        module = scratch / f"{number}.wat"
        module.write_text(HELLO.read_text().replace("world", f"{number:05}"))
        deploy(f"w{number}", "wasm", module)

    with platform(scratch / "home") as (pid, port):
        fissile("env", "create", "--name", "wasm", "--image", "fissile/wasm-env")
        time.sleep(IDLE_SECONDS)
        print(f"no functions: {megabytes(pid):.0f} MB")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(count)))
            wait_until("all are compiled", lambda: all(instances().values()))
            list(pool.map(lambda number: respond(port, f"w{number}"), range(count)))
        print(f"{count} functions, each just called: {megabytes(pid):.0f} MB")
        time.sleep(IDLE_SECONDS)
        print(f"{count} idle functions: {megabytes(pid):.0f} MB")

        script = scratch / "hello.py"
        script.write_text('def main():\n    return "Hello, world!\\n"\n')
        fissile("env", "create", "--name", "python", "--image", "fission/python-env")
        rivals = {"python": "cold Python"} | {f"other{at}": f"idle {it.name}" for at, it in enumerate(others)}
        for name, code in zip(rivals, [script, *others]):
            deploy(name, "python" if code is script else "wasm", code)
            time.sleep(IDLE_SECONDS)
            respond(port, name)

        times: dict[str, list[float]] = {}
        for turn in range(rounds):
            wait_until("Python is reaped", lambda: not instances()["python"])
            time.sleep(IDLE_SECONDS)
            for number in range(turn * PER_ROUND, (turn + 1) * PER_ROUND):
                for label in ("idle small module", "the same again"):
                    times.setdefault(label, []).append(respond(port, f"w{number % count}"))
            # Python goes last, since refilling its pool takes CPU.
            for name, label in reversed(rivals.items()):
                times.setdefault(label, []).append(respond(port, name))
        for label, samples in times.items():
            slowest = statistics.quantiles(samples, n=10)[-1]
            print(f"{label}: median {statistics.median(samples):.2f} ms, p90 {slowest:.2f} ms, {len(samples)} samples")
        ratio = statistics.median(times["cold Python"]) / statistics.median(times["idle small module"])
        print(f"an idle small module takes 1/{ratio:.1f} of cold Python's time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("modules", type=Path, nargs="*", help="more modules to time, whose replies end in '!\\n'")
    arguments = parser.parse_args()
    if arguments.functions < PER_ROUND or arguments.rounds < 2:
        parser.error(f"it takes at least {PER_ROUND} functions and 2 rounds")
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), arguments.functions, arguments.rounds, arguments.modules)


if __name__ == "__main__":
    main()
