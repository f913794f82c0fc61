"""Runs a WSGI application for one request, and writes its response."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from werkzeug.exceptions import HTTPException

from .connection import READ_BYTES, Connection
from .current_request import current
from .forking import exit_if_functions_child

if TYPE_CHECKING:
    from _typeshed.wsgi import WSGIApplication

BODILESS_STATUSES = ("204", "304")


def exchange(connection: Connection, app: WSGIApplication, report: Callable[[bool], None]) -> bool:
    """Serves one request, and says whether the connection can take another.

    `report` gets True once the request has been read, and False before the response's last bytes go.
    """
    try:
        environ = connection.read_request()
    except HTTPException as refusal:
        connection.send(
            f"HTTP/1.1 {refusal.code} {refusal.name}\r\nConnection: close\r\n\r\n{refusal.description}\n".encode()
        )
        return False
    if environ is None:
        return False

    report(True)
    response = _Response(connection, environ, report)
    current.set(environ)
    try:
        body = app(environ, response.start)
        try:
            if "wsgi.websocket" in environ:
                return False
            response.send(body)
        finally:
            if hasattr(body, "close"):
                body.close()
    finally:
        current.set(None)
        # A generator and the callbacks of `close` are the function's code too.
        if connection.release_slot is not None:
            connection.release_slot()
            connection.release_slot = None
    # Closing a socket that has unread data would discard the response too.
    for _ in connection.body or ():
        pass
    return response.keep_alive and not connection.broken


class _Response:
    __slots__ = ("_chunked", "_connection", "_environ", "_has_sent", "_head", "_left", "_report", "keep_alive")

    def __init__(self, connection: Connection, environ: dict[str, Any], report: Callable[[bool], None]) -> None:
        self._connection = connection
        self._environ = environ
        self._report = report
        self._head = b""
        self._has_sent = False
        self._chunked = False
        # How many bytes of the body are still to be sent, if that is known.
        self._left: int | None = None
        self.keep_alive = (
            environ["SERVER_PROTOCOL"] == "HTTP/1.1" and "close" not in environ.get("HTTP_CONNECTION", "").lower()
        )

    def start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Callable[[bytes], None]:
        if exc_info and self._has_sent:
            raise exc_info[1]
        lines = ["HTTP/1.1 " + status]
        self._left = None
        for name, value in headers:
            lowered = name.lower()
            if lowered == "content-length":
                self._left = int(value)
            elif lowered in ("connection", "transfer-encoding"):
                continue  # A function that relays another server's headers doesn't mean these.
            lines.append(f"{name}: {value}")
        if self._environ["REQUEST_METHOD"] == "HEAD" or status.startswith(BODILESS_STATUSES):
            self._left = 0
        self._chunked = self._left is None and self._environ["SERVER_PROTOCOL"] == "HTTP/1.1"
        if self._chunked:
            lines.append("Transfer-Encoding: chunked")
        if "fissile.last_on_connection" in self._environ:
            self.keep_alive = False
        if not self.keep_alive:
            lines.append("Connection: close")

        head = "\r\n".join(lines) + "\r\n\r\n"
        if head.count("\n") + head.count("\r") != 2 * len(lines) + 2:
            raise ValueError("a response header holds a line break")
        try:
            self._head = head.encode("latin-1")
        except UnicodeEncodeError:
            self._head = head.encode()
        return self._write

    def send(self, body: Iterable[bytes]) -> None:
        if self._left is None and self._head:
            self._flush(b"")  # A stream's first item may be a long time coming.
        try:
            for data in body:
                exit_if_functions_child()
                self._write(data)
        finally:
            exit_if_functions_child()
        if self._left:
            raise ValueError("the response is shorter than its Content-Length")
        if self._chunked or self._head:
            self._report(False)
            self._flush(b"0\r\n\r\n" if self._chunked else b"")

    def _write(self, data: bytes) -> None:
        if self._left is not None:
            data = data[: self._left]
            self._left -= len(data)
            if not self._left:
                self._report(False)
        if data:
            self._flush(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def _flush(self, data: bytes) -> None:
        head, self._head = self._head, b""
        self._has_sent = True
        if len(data) <= READ_BYTES:
            self._connection.send(head + data)
        else:
            self._connection.send(head)
            self._connection.send(data)
