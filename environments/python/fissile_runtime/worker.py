"""One forked worker of a pod: loads the function, and serves the connections that the pool lends it."""

from __future__ import annotations

import json
import os
import signal
import time
import traceback
from http import HTTPStatus
from socket import recv_fds
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from .connection import Connection
from .host import Host, WorkersRequest
from .response import exchange
from .unpatched import socket, start_new_thread

if TYPE_CHECKING:
    from .asgi.server import AsgiApp

MESSAGE_BYTES = 1 << 17
ERROR_CHARACTERS = 8000

# From the pool, each with a connection.
SERVE = b"serve"
SERVE_ON_THREAD = b"thread"
# To the pool, after SERVE: whether the connection can take another request.
KEEP = b"keep"
CLOSE = b"close"


class LoadReport(NamedTuple):
    """A worker's first message."""

    error: str
    cpu_seconds: float
    takes_websockets: bool
    is_application: bool
    is_asgi: bool

    @staticmethod
    def decode(message: bytes) -> LoadReport:
        return LoadReport(*json.loads(message))


def run(channel: socket, host: Host, request: WorkersRequest) -> NoReturn:
    try:
        status, error = host.load("", request.package, request.entry_point, request.environ)
        loaded = status == HTTPStatus.OK
        report = LoadReport(
            error=error[-ERROR_CHARACTERS:],
            cpu_seconds=time.process_time(),
            takes_websockets=host.takes_websockets(),
            is_application=host.has_application,
            is_asgi=host.asgi_app is not None,
        )
        channel.send(json.dumps(report).encode())
        if host.asgi_app is not None:
            _run_event_loop(channel, host.asgi_app)
        while loaded and _take_connection(channel, host):
            pass
        # This runs the function's exit handlers.
        signal.raise_signal(signal.SIGTERM)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _run_event_loop(channel: socket, app: AsgiApp) -> NoReturn:
    """The loop reads ahead, so it can't give a connection back. Each one ends after its request."""

    def report_end() -> None:
        channel.send(CLOSE)

    def take_connection() -> None:
        message, stream = _receive(channel)
        if stream is None:
            app.loop.remove_reader(channel.fileno())
            signal.raise_signal(signal.SIGTERM)
        else:
            app.adopt(stream, b"", report_end if message == SERVE else lambda: None)

    app.loop.add_reader(channel.fileno(), take_connection)
    app.run(None)


def _receive(channel: socket) -> tuple[bytes, socket | None]:
    """The pool's next message and its connection, which is None if the pool has gone."""
    message, fds, _, _ = recv_fds(channel, MESSAGE_BYTES, 1)
    if not fds:
        return message, None
    os.set_inheritable(fds[0], False)
    return message, socket(fileno=fds[0])


def _take_connection(channel: socket, host: Host) -> bool:
    """Says whether the pool is still there."""
    message, stream = _receive(channel)
    if stream is None:
        return False
    # The function may have set a default timeout, which makes a new socket non-blocking.
    stream.setblocking(True)
    if message == SERVE_ON_THREAD:
        start_new_thread(_serve, (stream, host, False))
    else:
        channel.send(KEEP if _serve(stream, host, True) else CLOSE)
    return True


def _serve(stream: socket, host: Host, may_keep: bool) -> bool:
    """Serves the requests that have arrived, and says whether the pool may wait for more."""
    try:
        peer = stream.getpeername()
    except OSError:
        stream.close()
        return False  # The caller left while its request waited.
    connection = Connection(stream, peer[0].removeprefix("::ffff:") if peer else "127.0.0.1")
    try:
        while exchange(connection, host, lambda _: None) and may_keep:
            if not connection.unread:
                stream.close()
                return True
    except BaseException:
        if not connection.broken:
            traceback.print_exc()
    connection.close()
    return False
