"""Reads HTTP/1 requests from a connection, and starts a task for each."""

from __future__ import annotations

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote_from_bytes

from ..connection import MAX_HEAD_BYTES
from .channel import Channel
from .exchange import Exchange
from .interface import Headers, Service
from .scope import Address, make_scope

if TYPE_CHECKING:
    from . import h11_parser as parsing
else:
    try:
        import httptools as parsing
    except ImportError:
        from . import h11_parser as parsing

_ASCII = bytes(range(128))


class HttpConnection(asyncio.Protocol):
    def __init__(self, service: Service, received: bytes = b"", on_end: Callable[[], None] | None = None) -> None:
        """`received` was read from the socket earlier. With `on_end`, the connection serves only one request."""
        self._service = service
        self._received = received
        self._on_end = on_end
        self._is_for_one_request = on_end is not None
        self._channel: Channel
        self._peer: Address = ("127.0.0.1", 0)
        self._parser: Any = parsing.HttpRequestParser(self)
        # Of the request whose head is arriving.
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._repeated_headers: Headers = []
        # How much has arrived since the last head or piece of a body.
        self._unparsed_bytes = 0
        # The request whose body is arriving.
        self._reading: Exchange | None = None
        # The requests that have no whole response yet. Only the first has been started.
        self._unanswered: deque[Exchange] = deque()
        # A task may outlast its response, so there can be several.
        self._running_tasks = 0
        self._takes_requests = True
        self._is_lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._channel = Channel(cast(asyncio.Transport, transport))
        peer = transport.get_extra_info("peername")
        if isinstance(peer, tuple):
            self._peer = (peer[0].removeprefix("::ffff:"), peer[1])
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if received := self._received:
            self._received = b""
            self.data_received(received)

    def data_received(self, data: bytes) -> None:
        if not self._takes_requests and self._reading is None:
            return
        begins_request = self._reading is None and not self._unparsed_bytes and not self._target
        if begins_request and not data.isascii():
            # The router passes on UTF-8 in a target as it came, which the parsers would refuse.
            line, ending, rest = data.partition(b"\r\n")
            data = quote_from_bytes(line, _ASCII).encode() + ending + rest
        self._unparsed_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except parsing.HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        except parsing.HttpParserError:
            self._refuse(b"400 Bad Request", b"The request is malformed.")
        else:
            if self._unparsed_bytes > MAX_HEAD_BYTES:
                self._refuse(b"431 Request Header Fields Too Large", b"The request's head is too large.")

    def eof_received(self) -> bool:
        """Keeps the connection open while the application runs, since its end tells the router that a slot is free."""
        self._note_peer_left()
        return self._running_tasks > 0

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._parser = None
        self._note_peer_left()
        self._report_end()

    def pause_writing(self) -> None:
        if not self._channel.peer_left:
            self._channel.writable.clear()

    def resume_writing(self) -> None:
        self._channel.writable.set()

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in self._headers:
            self._repeated_headers.append((name, value))
        else:
            self._headers[name] = value

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        parser = self._parser
        if not self._takes_requests or parser.should_upgrade():
            return
        target = self._target
        headers = self._headers
        version = parser.get_http_version()
        keep_alive = version == "1.1" and parser.should_keep_alive() and not self._is_for_one_request
        scope = make_scope(
            self._service, parser.get_method(), target, version, headers, self._repeated_headers, self._peer
        )
        exchange = Exchange(self._service, self._channel, scope, target, headers, keep_alive, self._on_response)
        self._forget_head()
        self._takes_requests = keep_alive
        self._reading = exchange
        self._unanswered.append(exchange)
        if len(self._unanswered) == 1:
            self._start(exchange)
        else:
            self._channel.pause_reading()

    def on_body(self, piece: bytes) -> None:
        self._unparsed_bytes = 0
        if self._reading is not None:
            self._reading.add_body(piece)

    def on_message_complete(self) -> None:
        exchange = self._reading
        if exchange is None:
            return
        self._reading = None
        if self._headers:
            self._forget_head()  # These are trailers, for which ASGI has no place.
        exchange.has_whole_request = True
        exchange.wake()
        if exchange.has_responded and not exchange.keep_alive:
            self._channel.transport.close()

    def _forget_head(self) -> None:
        self._target = b""
        self._headers = {}
        self._repeated_headers = []

    def _start(self, exchange: Exchange) -> None:
        self._running_tasks += 1
        exchange.task = self._service.spawn(self._run(exchange))

    async def _run(self, exchange: Exchange) -> None:
        try:
            await exchange.run()
        finally:
            self._service.tasks.discard(exchange.task)
            self._running_tasks -= 1
            if not exchange.has_responded or (self._channel.peer_left and not self._running_tasks):
                self._channel.transport.close()
            if self._is_lost:
                self._report_end()

    def _on_response(self, exchange: Exchange) -> None:
        self._unanswered.popleft()
        # Closing a socket that has unread data would discard the response too, so the rest of the body is read.
        self._channel.resume_reading()
        if self._unanswered:
            self._start(self._unanswered[0])
        elif not exchange.keep_alive and exchange.has_whole_request:
            self._channel.transport.close()

    def _note_peer_left(self) -> None:
        self._channel.note_peer_left()
        for exchange in self._unanswered:
            exchange.wake()

    def _report_end(self) -> None:
        if self._on_end is not None and not self._running_tasks:
            on_end = self._on_end
            self._on_end = None
            on_end()

    def _refuse(self, status: bytes, text: bytes) -> None:
        if not self._takes_requests and self._reading is None:
            return  # What follows the connection's last request is of no interest.
        if not self._unanswered:
            self._channel.write(b"HTTP/1.1 %b\r\nConnection: close\r\n\r\n%b\n" % (status, text))
        self._channel.transport.close()

    def _upgrade(self, rest: bytes) -> None:
        """Goes on after the head of a request that asks for another protocol."""
        target = self._target
        values = self._headers
        repeats = self._repeated_headers
        self._forget_head()
        method = self._parser.get_method()
        if method == b"CONNECT" or b"upgrade" not in values or self._unanswered:
            self._refuse(b"400 Bad Request", b"The connection can't change its protocol.")
        elif values[b"upgrade"].lower() == b"websocket" and not self._service.is_handler:
            from .websocket import WebSocketConnection

            scope = make_scope(self._service, method, target, "1.1", values, repeats, self._peer)
            websocket = WebSocketConnection(self._service, self._channel, scope, self._on_end)
            self._channel.transport.set_protocol(websocket)
            websocket.begin(target, rest)
        else:
            # The offer is ignored. The parser has skipped the body, so the request is read again without the offer.
            lines = [b"%b: %b\r\n" % header for header in (*values.items(), *repeats) if header[0] != b"upgrade"]
            self._parser = parsing.HttpRequestParser(self)
            self.data_received(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, target, b"".join(lines), rest))
