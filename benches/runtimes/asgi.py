#!/usr/bin/env python3
"""Measures the Python runtime's ASGI server, called directly over Unix sockets. Linux only.

Reports CPU per request beside uvicorn, plain and with its `standard` extras, with no access log. Then it reports what
a further instance of examples/apps/fastapi takes, from the request for a fork to its first response.
"""

from __future__ import annotations

import argparse
import json
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measure

RUNTIME = measure.ENVIRONMENTS / "python"
EXAMPLE = measure.ENVIRONMENTS.parent / "examples/apps/fastapi"
APPLICATIONS = {
    "bare": """
async def app(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"14")]})
    await send({"type": "http.response.body", "body": b"Hello, world!\\n"})
""",
    "FastAPI": """
from fastapi import FastAPI, Response
app = FastAPI()
@app.get("/")
async def hello():
    return Response("Hello, world!\\n")
""",
}
PEERS = {"uvicorn": "http='h11', loop='asyncio'", "uvicorn[standard]": "http='httptools', loop='uvloop'"}
RUN_UVICORN = (
    "import os, uvicorn; uvicorn.run('main:app', app_dir={folder!r}, uds=os.environ['RUNTIME_SOCKET'], "
    "access_log=False, log_level='warning', timeout_keep_alive=600, {options})"
)


def install(scratch: Path) -> Path:
    python = scratch / "venv/bin/python3"
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    pins = [f"--requirement={file}" for file in RUNTIME.glob("requirements*.txt")]
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", *pins], check=True)
    return python


def compare_cpu(python: Path, scratch: Path, slices: int) -> None:
    ours = [str(python), "-u", str(RUNTIME / "server.py")]
    for name, source in APPLICATIONS.items():
        print(f"A {name} application", flush=True)
        folder = scratch / name
        folder.mkdir(exist_ok=True)
        (folder / "main.py").write_text(source)
        for peer_name, options in PEERS.items():
            peer = [str(python), "-c", RUN_UVICORN.format(folder=str(folder), options=options)]
            for connections in (1, 10):
                measure.compare_cpu(measure.Subject(name, ours, folder, peer_name, peer), connections, slices)


def time_forks(python: Path, scratch: Path, starts: int) -> None:
    package = scratch / "example"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(EXAMPLE, package)
    pins = package / "requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--target", package, "-r", pins], check=True)
    variables = ["FISSILE_TEMPLATE=1", f"FISSILE_PRELOAD={package}"]
    with measure.started(["/usr/bin/env", *variables, str(python), "-u", str(RUNTIME / "server.py")]) as template:
        results = [fork_and_call(template, package) for _ in range(starts)]
    times = [elapsed * 1e3 for elapsed, _ in results]
    cpu = statistics.median(used * 1e3 for _, used in results)
    print("A further instance of the FastAPI example")
    print(f"  To its first response {statistics.median(times):.1f} ms  (fastest {min(times):.1f}; CPU {cpu:.1f})")


def fork_and_call(template: measure.Server, package: Path) -> tuple[float, float]:
    """Gives the seconds that have passed, and those of the instance's CPU."""
    with (
        tempfile.TemporaryDirectory() as folder,
        template.connect() as control,
        socket.socket(socket.AF_UNIX) as listener,
        open(Path(folder, "log"), "wb") as log,
    ):
        path = Path(folder, "socket")
        listener.bind(str(path))
        listener.listen()
        settings = json.dumps({"sandbox": None, "start_in": folder, "variables": {}})
        began = time.perf_counter()
        socket.send_fds(control, [settings.encode() + b"\n"], [listener.fileno(), log.fileno()])
        instance = measure.Server(int(control.recv(100).split()[1]), path)
        instance.load(package)
        with instance.connect() as stream:
            stream.sendall(measure.GET.replace(b"GET / ", b"GET /tasks "))
            measure.read_reply(stream)
        result = time.perf_counter() - began, instance.cpu_seconds()
        control.shutdown(socket.SHUT_WR)
        control.recv(100)  # The instance has exited.
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cpu", "forks"])
    parser.add_argument("--scratch", type=Path, default=measure.ENVIRONMENTS.parent / "target/asgi-bench")
    parser.add_argument("--slices", type=int, default=20, help="paired slices per CPU figure")
    parser.add_argument("--starts", type=int, default=15, help="forks to time")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    scratch = options.scratch.resolve()
    python = install(scratch)
    if options.only != "forks":
        compare_cpu(python, scratch, options.slices)
    if options.only != "cpu":
        time_forks(python, scratch, options.starts)


if __name__ == "__main__":
    main()
