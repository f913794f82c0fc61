"""Reads HTTP/1 requests from a socket, as WSGI environments."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from socket import MSG_DONTWAIT, MSG_PEEK, SHUT_RDWR, socket
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from werkzeug.exceptions import BadRequest, ClientDisconnected, RequestHeaderFieldsTooLarge

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_HEAD_BYTES = 1 << 20
READ_BYTES = 1 << 16
NAMES_REMEMBERED = 1024

# The WSGI key for each spelling of a header name.
_keys: dict[str, str] = {}


def _key_for(name: str) -> str:
    if not name or name != name.strip():
        raise BadRequest("A header is malformed.")
    key = name.upper().replace("-", "_")
    if "_" in name:
        # It would pass for the name with hyphens, which the router may have set.
        key = "fissile.ignored_header"
    elif key not in ("CONTENT_TYPE", "CONTENT_LENGTH"):
        key = "HTTP_" + key
    if len(_keys) < NAMES_REMEMBERED and len(name) < 100:
        _keys[name] = key
    return key


class _Disconnected(ClientDisconnected, ConnectionError):
    """An application doesn't know the exceptions of the runtime's Werkzeug, but does know the standard ones."""


class Connection:
    def __init__(self, stream: socket, peer: str) -> None:
        self.socket = stream
        # Received, and not yet consumed.
        self.unread = b""
        # The current request's head, as it arrived.
        self._head = b""
        # The peer has gone or has broken the protocol, so there is nothing to report or reuse.
        self.broken = False
        # The rest of the current request's body, if it didn't arrive with the head.
        self.body: Iterator[bytes] | None = None
        # Its next request was left unread while the function was busy.
        self.waited = False
        # It has waited too long for the main thread, and goes back to the router.
        self.must_decline = False
        # Set while the current request holds one of its function's slots.
        self.release_slot: Callable[[], None] | None = None
        # The peer withholds the body until it gets an interim response, or the final one.
        self._owes_continue = False
        self._template: dict[str, Any] = {
            "SCRIPT_NAME": "",
            "SERVER_NAME": "localhost",
            "SERVER_PORT": "8888",
            "REMOTE_ADDR": peer,
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": "http",
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": False,
            "wsgi.run_once": False,
            "wsgi.input_terminated": True,
            "fissile.connection": self,
        }

    def receive(self) -> bytes:
        """The next bytes, or none once the peer has gone."""
        if data := self.unread:
            self.unread = b""
            return data
        try:
            return self.socket.recv(READ_BYTES)
        except OSError:
            return b""

    def peek(self) -> bytes:
        """What has arrived on the socket, which stays there."""
        try:
            return self.socket.recv(READ_BYTES, MSG_PEEK | MSG_DONTWAIT)
        except OSError:
            return b""

    def send(self, data: bytes) -> None:
        self._owes_continue = False
        try:
            self.socket.sendall(data)
        except OSError:
            self.broken = True
            raise

    def shut_down(self) -> None:
        """Ends the connection even if a forked child shares it, and wakes whoever is reading."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(SHUT_RDWR)

    def close(self) -> None:
        self.shut_down()
        self.socket.close()
        self._template.clear()

    def surrender(self, environ: dict[str, Any]) -> tuple[socket, bytes]:
        """Gives up the socket, and all that has been read of the current request, whose body must be untouched."""
        body = environ["wsgi.input"].read() if self.body is None else b""
        self.broken = True
        return socket(fileno=self.socket.detach()), self._head + b"\r\n\r\n" + body + self.unread

    def read_request(self) -> dict[str, Any] | None:
        """The next request, or None if the peer has closed the connection instead."""
        try:
            self._head = self._read_until(b"\r\n\r\n")
        except ClientDisconnected:
            return None
        lines = self._head.decode("latin-1").split("\r\n")
        environ = self._template.copy()
        try:
            environ["REQUEST_METHOD"], target, environ["SERVER_PROTOCOL"] = lines.pop(0).split()
        except ValueError:
            raise BadRequest("The request line is malformed.") from None
        environ["REQUEST_URI"] = target
        path, _, environ["QUERY_STRING"] = target.partition("?")
        environ["PATH_INFO"] = unquote(path, "latin-1") if "%" in path else path

        for line in lines:
            name, _, value = line.partition(":")
            key = _keys.get(name) or _key_for(name)
            if key in environ:
                environ[key] += ("; " if key == "HTTP_COOKIE" else ", ") + value.strip(" \t")
            else:
                environ[key] = value.strip(" \t")

        self.body = None
        if "CONTENT_LENGTH" in environ or "HTTP_TRANSFER_ENCODING" in environ:
            environ["wsgi.input"] = self._open_body(environ)
        else:
            environ["wsgi.input"] = io.BytesIO()
        return environ

    def _open_body(self, environ: dict[str, Any]) -> io.BufferedIOBase:
        declared, encoding = environ.get("CONTENT_LENGTH"), environ.get("HTTP_TRANSFER_ENCODING")
        if declared is None and encoding is not None and encoding.lower() == "chunked":
            environ["HTTP_TRANSFER_ENCODING"] = "chunked"
            self.body = self._chunks()
        elif encoding is None and declared is not None and declared.isdecimal() and len(declared) < 20:
            length = int(declared)
            if length <= len(self.unread):
                whole, self.unread = self.unread[:length], self.unread[length:]
                return io.BytesIO(whole)
            self.body = self._pieces(length)
        else:
            raise BadRequest("The length of the body is unclear.")
        self._owes_continue = environ.pop("HTTP_EXPECT", "").lower() == "100-continue"
        return io.BufferedReader(_BodyStream(self.body), READ_BYTES)

    def _more(self) -> bytes:
        if self._owes_continue:
            self.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        if data := self.receive():
            return data
        self.broken = True
        raise _Disconnected

    def _read_until(self, ending: bytes) -> bytes:
        data = self._more()
        searched = 0
        while (end := data.find(ending, searched)) < 0:
            if len(data) > MAX_HEAD_BYTES:
                self.broken = True
                raise RequestHeaderFieldsTooLarge
            searched = max(0, len(data) - len(ending))
            data += self._more()
        self.unread = data[end + len(ending) :]
        return data[:end]

    def _pieces(self, length: int) -> Iterator[bytes]:
        while length:
            data = self._more()
            piece, self.unread = data[:length], data[length:]
            length -= len(piece)
            yield piece

    def _chunks(self) -> Iterator[bytes]:
        while True:
            digits = self._read_until(b"\r\n").partition(b";")[0].strip()
            if not digits or digits.strip(b"0123456789abcdefABCDEF"):
                break
            if not (size := int(digits, 16)):
                while self._read_until(b"\r\n"):
                    pass  # WSGI has no place for trailers.
                return
            yield from self._pieces(size)
            if self._read_until(b"\r\n"):
                break
        self.broken = True
        raise BadRequest("The chunked body is malformed.")


class _BodyStream(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer)
        left = self._left or memoryview(next(self._pieces, b""))
        count = min(len(target), len(left))
        target[:count], self._left = left[:count], left[count:]
        return count

    def readall(self) -> bytes:
        left, self._left = self._left, memoryview(b"")
        return b"".join([left, *self._pieces])
