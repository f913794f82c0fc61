"""Times interpreters that start outside the platform, as yardsticks for its figures."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import process_tree
from processes import REQUEST, program, wait_for

BARE_NODE_SERVER = Path(__file__).resolve().parents[1] / "runtimes/bare-node.js"


def python_runtime(platform_pid: int) -> list[str]:
    """The command that starts the bundled Python runtime.

    The cache may hold several versions, so this takes the entries that the platform's processes name.
    """
    arguments = "\0".join(process_tree.read(pid, "cmdline") for pid in process_tree.members(platform_pid))
    venv = re.search(r"[^\0]*/runtimes/python-deps-[0-9a-f]+\.\w+", arguments)
    source = re.search(r"[^\0]*/runtimes/python-[0-9a-f]+\.\w+", arguments)
    if not venv or not source:
        sys.exit("none of the platform's processes runs the bundled Python runtime")
    return [f"{venv[0]}/bin/python3", "-u", f"{source[0]}/server.py"]


def node() -> str:
    """The interpreter that the platform would choose."""
    return os.environ.get("FISSILE_NODE") or program("node")


def start(stack: ExitStack, command: list[str], **variables: str) -> subprocess.Popen[bytes]:
    """Like an instance, it inherits no variables: some, such as NODE_EXTRA_CA_CERTS, slow an interpreter's start."""
    if "LD_LIBRARY_PATH" in os.environ:
        variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    process = stack.enter_context(subprocess.Popen(command, env={"LANG": "C.UTF-8", **variables}))
    stack.callback(process.kill)
    return process


def connect_when_listening(stack: ExitStack, path: str) -> socket.socket:
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    client.settimeout(60)
    wait_for(f"a server on {path}", lambda: client.connect_ex(path) == 0, pause=0.002)
    return client


def seconds_to_listen(command: list[str]) -> float:
    """From starting a runtime's process until its socket takes a connection."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        path = f"{folder}/socket"
        began = time.perf_counter()
        start(stack, command, RUNTIME_SOCKET=path)
        connect_when_listening(stack, path)
        return time.perf_counter() - began


def seconds_for_empty_nodes(count: int) -> float:
    """From starting `count` of `node -e ""` at once until all have exited."""
    command = [node(), "-e", ""]
    with ExitStack() as stack:
        began = time.perf_counter()
        processes = [start(stack, command) for _ in range(count)]
        for process in processes:
            if process.wait() != 0:
                sys.exit(f"node exited with status {process.returncode}")
        return time.perf_counter() - began


def seconds_for_node_servers(count: int) -> float:
    """From starting `count` bare node:http servers at once until each has answered one request."""
    command = [node(), str(BARE_NODE_SERVER)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        paths = [f"{folder}/{index}" for index in range(count)]
        began = time.perf_counter()
        for path in paths:
            start(stack, command, RUNTIME_SOCKET=path)
        clients = []
        for path in paths:
            client = connect_when_listening(stack, path)
            client.sendall(REQUEST)
            clients.append(client)
        for client in clients:
            if not client.recv(4096).startswith(b"HTTP/1.1 200"):
                sys.exit("a bare node:http server did not answer")
        return time.perf_counter() - began
