"""A kept-alive connection to a router's own API.

`http.client` takes longer to parse a reply than the platform takes to read a key. This is quicker, because it
needs to understand only the router, whose own replies always state their length.
"""

from __future__ import annotations

import select
import socket
import time
from typing import NamedTuple
from urllib.parse import SplitResult

# Longer than the platform takes to answer that its store is away.
_TIMEOUT_SECONDS = 60
# Shorter than the time after which a router, or anything on the way, drops an idle connection.
_MAX_IDLE_SECONDS = 15
_READ_BYTES = 65536
_MAX_HEAD_BYTES = 1 << 20


class Reply(NamedTuple):
    """The names in `headers` are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes


class Connection:
    """One thread uses it at a time."""

    def __init__(self, base: SplitResult) -> None:
        is_tls = base.scheme == "https"
        self.address = base.netloc
        self.is_reusable = False
        self._used_at = time.monotonic()
        self._socket = socket.create_connection((base.hostname, base.port or (443 if is_tls else 80)), _TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if is_tls:
            import ssl

            self._socket = ssl.create_default_context().wrap_socket(self._socket, server_hostname=base.hostname)

    def close(self) -> None:
        self._socket.close()

    def is_stale(self) -> bool:
        """Whether the router has closed it, or may be about to."""
        if time.monotonic() - self._used_at > _MAX_IDLE_SECONDS:
            return True
        # An idle connection has nothing to read but its end.
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def exchange(self, request: bytes) -> Reply:
        """Raises OSError, or ValueError for a reply that it doesn't understand."""
        self.is_reusable = False
        try:
            self._socket.sendall(request)
        except (BrokenPipeError, ConnectionResetError):
            # The router refuses a body that is too large without reading it all, and its reply says so.
            return self._read_reply(has_body=True)

        reply = self._read_reply(has_body=not request.startswith(b"HEAD "))
        self.is_reusable = reply.headers.get("connection") != "close"
        self._used_at = time.monotonic()
        return reply

    def _read_reply(self, has_body: bool) -> Reply:
        received = self._receive()
        while b"\r\n\r\n" not in received:
            if len(received) > _MAX_HEAD_BYTES:
                raise ValueError("the reply is not HTTP")
            received += self._receive()
        head, _, first_part = received.partition(b"\r\n\r\n")

        status_line, *lines = head.decode("latin-1").split("\r\n")
        status = int(status_line.partition(" ")[2][:3])
        headers = {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        if status == 204 or not has_body:
            return Reply(status, headers, b"")
        if "content-length" not in headers:
            raise ValueError(f"a reply with the status {status} doesn't state its length")

        parts = [first_part]
        missing = int(headers["content-length"]) - len(first_part)
        while missing > 0:
            parts.append(self._receive())
            missing -= len(parts[-1])
        return Reply(status, headers, b"".join(parts))

    def _receive(self) -> bytes:
        received = self._socket.recv(_READ_BYTES)
        if not received:
            raise ConnectionResetError("the router closed the connection")
        return received
