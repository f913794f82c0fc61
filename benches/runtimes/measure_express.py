#!/usr/bin/env python3
"""Measures an Express application in the Node.js runtime, beside the same application on its own `listen`. Linux only.

Both are called directly over Unix sockets, and the application has its own copy of Express 4 or 5.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from measure import HERE, POOL_SECONDS, Subject, call, compare_cpu, prepare_node, started

VERSIONS = ("5.3.0", "4.22.3")


def prepare_application(runtime: Subject, scratch: Path, version: str) -> Subject:
    folder = scratch / f"express-{version}"
    folder.mkdir(exist_ok=True)
    shutil.copy(HERE / "express-app.js", folder / "index.js")
    (folder / "package.json").write_text(json.dumps({"dependencies": {"express": version}}))
    subprocess.run(["npm", "install", "--silent"], cwd=folder, check=True)
    peer = [runtime.command[0], str(folder / "index.js"), "--socket"]
    return dataclasses.replace(
        runtime, name=f"Express {version}", function=folder, peer_name="its own listen", peer=peer
    )


def compare_starts(subject: Subject, starts: int) -> None:
    """The CPU time up to the first response: from a pooled host's load request, and from the start of `node`."""
    pooled, alone = [], []
    for _ in range(starts):
        with started(subject.command) as server:
            server.connect().close()
            time.sleep(POOL_SECONDS)
            before = server.cpu_seconds()
            server.load(subject.function)
            with server.connect() as stream:
                call([stream], 1)
            pooled.append((server.cpu_seconds() - before) * 1e3)
        with started(subject.peer) as server, server.connect() as stream:
            call([stream], 1)
            alone.append(server.cpu_seconds() * 1e3)
    median = statistics.median
    print(f"  CPU to load and first answer   {median(pooled):6.1f} ms  (by itself, {median(alone):.1f} ms)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, default=HERE.parent.parent / "target/runtime-bench")
    parser.add_argument("--slices", type=int, default=20, help="paired slices per CPU figure")
    parser.add_argument("--starts", type=int, default=15, help="starts per time figure")
    options = parser.parse_args()
    scratch = options.scratch.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    runtime = prepare_node(scratch)
    for version in VERSIONS:
        subject = prepare_application(runtime, scratch, version)
        print(subject.name, flush=True)
        for connections in (1, 10):
            compare_cpu(subject, connections, options.slices)
        compare_starts(subject, options.starts)


if __name__ == "__main__":
    main()
