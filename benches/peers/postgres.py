"""Debian's PostgreSQL on loopback, with its default settings, for one benchmark."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from processes import Stage, free_port, wait_for

NOBODY = 65534


class Server(NamedTuple):
    url: str
    """Of an empty database."""
    pid: int


def start(stage: Stage) -> Server:
    """The server refuses to run as root, so root runs it as `nobody`."""
    server = next(Path("/usr/lib/postgresql").glob("*/bin/postgres"), None)
    if server is None:
        sys.exit("PostgreSQL is missing: .ci/install-servers postgres")
    folder = stage.enter_context(tempfile.TemporaryDirectory(prefix="fissile-bench-"))
    user = NOBODY if os.geteuid() == 0 else None
    if user:
        os.chown(folder, user, user)

    initdb = [str(server.with_name("initdb")), "--username=bench", "--auth=trust", "--encoding=UTF8", folder]
    subprocess.run(initdb, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)
    port = free_port()
    flags = ["-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    process = subprocess.Popen([str(server), *flags], user=user, cwd="/", stderr=subprocess.DEVNULL)
    stage.callback(process.wait)
    stage.callback(process.send_signal, signal.SIGQUIT)

    url = f"postgresql://bench@127.0.0.1:{port}/postgres"
    is_ready = [str(server.with_name("pg_isready")), "--quiet", "--dbname", url]
    wait_for("PostgreSQL", lambda: subprocess.run(is_ready).returncode == 0)
    return Server(url, process.pid)
