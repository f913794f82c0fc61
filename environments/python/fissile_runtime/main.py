"""Reads the settings, rehearses, and serves."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import signal
import socket

from .host import Host
from .rehearsal import rehearse
from .server import Server

BACKLOG = 4096
EXIT_SECONDS = 2


def main() -> None:
    signal.signal(signal.SIGTERM, _exit)
    signal.signal(signal.SIGINT, _exit)
    logging.getLogger().setLevel(logging.DEBUG)

    server = Server()
    rehearse(server)
    if os.environ.get("SENTRY_DSN"):
        import sentry_sdk

        sentry_sdk.init()
    host = Host(many=os.environ.get("FISSILE_MANY_FUNCTIONS") == "1")
    # What exists now lives for good. Frozen, it isn't scanned in the middle of a request.
    gc.collect()
    gc.freeze()
    server.serve(_listen(), host)


def _listen() -> socket.socket:
    if path := os.environ.get("RUNTIME_SOCKET"):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen(BACKLOG)
        return listener
    address = os.environ.get("RUNTIME_HOST", "")
    port = int(os.environ.get("RUNTIME_PORT", "8888"))
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)


def _exit(*_: object) -> None:
    """Runs the function's exit handlers, briefly, and waits for none of its threads."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(EXIT_SECONDS)
    atexit._run_exitfuncs()
    os._exit(0)
