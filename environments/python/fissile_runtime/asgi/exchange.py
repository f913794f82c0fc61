"""Runs an ASGI application for one HTTP request: its slot, its body and its response."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from .. import forwarded
from ..current_request import current
from ..slots import DECLINE_AFTER_SECONDS
from .channel import Channel
from .interface import Disconnected, Message, Service
from .scope import MAY_DECLINE

# Reading pauses while the application has this much of the body still to take.
BUFFERED_BYTES = 1 << 16
# How long a stream has to notice `http.disconnect` before its `send` fails.
DISCONNECT_GRACE_SECONDS = 0.05
LOAD_PATHS = frozenset((b"/specialize", b"/v2/specialize", b"/v3/specialize"))

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}
_READ_BY_SERVER = frozenset((b"content-length", b"transfer-encoding", b"connection", b"location"))


class Exchange:
    def __init__(
        self,
        service: Service,
        channel: Channel,
        scope: dict[str, Any],
        target: bytes,
        headers: dict[bytes, bytes],
        keep_alive: bool,
        on_response: Callable[[Exchange], None],
    ) -> None:
        self._service = service
        self._channel = channel
        self._scope = scope
        self._target = target
        self._headers = headers
        self._on_response = on_response
        self.keep_alive = keep_alive
        self.task: asyncio.Task[None] | None = None
        # The state of the request.
        self.has_whole_request = False
        self._pieces: list[bytes] = []
        self._buffered_bytes = 0
        self._has_given_whole_request = False
        self._changed: asyncio.Event | None = None
        # The state of the response.
        self.has_responded = False
        self._has_started = False
        self._has_written = False
        self._head = b""
        self._is_chunked = False
        self._has_body = True
        # How many bytes of the body are still to be sent, if that is known.
        self._left: int | None = None

    def add_body(self, piece: bytes) -> None:
        if self.has_responded:
            return
        self._pieces.append(piece)
        self._buffered_bytes += len(piece)
        if self._buffered_bytes > BUFFERED_BYTES:
            self._channel.pause_reading()
        self.wake()

    def wake(self) -> None:
        """Has `receive` look again at the state of the request and of the connection."""
        if self._changed is not None:
            self._changed.set()

    async def run(self) -> None:
        """Returns when the application has, which may be well after its response."""
        method = self._scope["method"]
        if method == "POST" and self._target.partition(b"?")[0] in LOAD_PATHS:
            return await self._answer(HTTPStatus.BAD_REQUEST, b"a function is already loaded")
        if self._service.is_handler and self._scope["path"] == "/healthz" and method == "GET":
            return await self._answer(HTTPStatus.OK, b"")
        calls = self._service.calls
        if self._target == self._service.finish_path:
            await calls.finish()
            return await self._answer(HTTPStatus.OK, b"")

        call = calls.begin(self._scope)
        slots = self._service.slots
        turn = None if slots is None else slots.take_or_queue()
        try:
            if turn is not None and not await self._wait_for_slot(turn):
                return
            current.set(self._scope)
            await self._service.application(self._scope, self.receive, self.send)
            if not self.has_responded and not self._channel.peer_left:
                raise RuntimeError("the application returned without completing its response")
        except BaseException as error:
            if not (self._channel.peer_left and _is_about_disconnect(error)):
                traceback.print_exc()
            if not self._has_written:
                self._has_started = False
                await self._answer(HTTPStatus.INTERNAL_SERVER_ERROR, b"Internal Server Error")
        finally:
            calls.end(call)
            # A turn that is cancelled in time is never given a slot.
            if slots is not None and (turn is None or not turn.cancel()):
                slots.release()

    async def _wait_for_slot(self, turn: asyncio.Future[None]) -> bool:
        """Says whether the request is still to be run."""
        token = self._headers.get(MAY_DECLINE)
        if token is not None:
            await asyncio.wait([turn], timeout=DECLINE_AFTER_SECONDS)
            if not turn.done():
                # The router queues the request again. The end of the connection tells it that there is room.
                self._has_written = True
                self._channel.write(b"HTTP/1.1 503 Busy\r\nX-Fissile-Declined: %b\r\n\r\n" % token)
                await asyncio.shield(turn)
                return False
        await asyncio.shield(turn)
        return not self._channel.peer_left

    async def _answer(self, status: HTTPStatus, text: bytes) -> None:
        headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(text))]
        await self.send({"type": "http.response.start", "status": status.value, "headers": headers})
        await self.send({"type": "http.response.body", "body": text})

    async def receive(self) -> Message:
        if self._headers.pop(b"expect", b"").lower() == b"100-continue" and not self._has_written:
            self._channel.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not self.has_responded:
            if self._pieces or (self.has_whole_request and not self._has_given_whole_request):
                body = b"".join(self._pieces)
                self._pieces.clear()
                self._buffered_bytes = 0
                self._has_given_whole_request = self.has_whole_request
                self._channel.resume_reading()
                return {"type": "http.request", "body": body, "more_body": not self.has_whole_request}
            if self._channel.peer_left:
                break
            if self._changed is None:
                self._changed = asyncio.Event()
            self._changed.clear()
            await self._changed.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        channel = self._channel
        if not channel.writable.is_set():
            await channel.writable.wait()
        if channel.peer_left:
            # An ordinary response is dropped quietly, so that its background tasks still run. A stream must end.
            if message.get("more_body"):
                await asyncio.sleep(DISCONNECT_GRACE_SECONDS)
                raise Disconnected("the caller has left")
            return

        kind = message["type"]
        if kind == "http.response.start" and not self._has_started:
            self._start(message["status"], message.get("headers", ()))
        elif kind == "http.response.body" and self._has_started and not self.has_responded:
            is_last = not message.get("more_body")
            self._write_body(message.get("body", b""), is_last)
            if not is_last:
                # A generator that never waits would otherwise keep the loop from seeing its caller leave.
                await asyncio.sleep(0)
        else:
            raise RuntimeError(f"the ASGI message {kind!r} is out of place")

    def _start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        lines = [_STATUS_LINES.get(status) or b"HTTP/1.1 %d " % status]
        self._left = None
        for name, value in headers:
            if (lowered := name.lower()) in _READ_BY_SERVER:
                if lowered == b"content-length":
                    self._left = int(value)
                elif lowered == b"location":
                    value = self._correct_location(value)
                else:
                    continue  # An application that relays another server's headers doesn't mean these.
            lines.append(name + b": " + value)

        self._has_body = self._scope["method"] != "HEAD" and status not in (204, 304)
        is_stream = self._left is None and self._has_body
        self._is_chunked = is_stream and self._scope["http_version"] == "1.1"
        if self._is_chunked:
            lines.append(b"transfer-encoding: chunked")
        if not self.keep_alive:
            lines.append(b"connection: close")
        head = b"\r\n".join(lines) + b"\r\n\r\n"
        if head.count(b"\n") + head.count(b"\r") != 2 * len(lines) + 2:
            raise ValueError("a response header holds a line break")

        self._has_started = True
        if is_stream:
            # Its first piece may be a long time coming. Any other head goes out in one write with its body.
            self._has_written = True
            self._channel.write(head)
        else:
            self._head = head

    def _correct_location(self, location: bytes) -> bytes:
        mount = self._headers.get(b"x-forwarded-prefix")
        if not mount or self._service.is_handler:
            return location
        return forwarded.location_under(mount.decode("latin-1"), location.decode("latin-1")).encode("latin-1")

    def _write_body(self, body: bytes, is_last: bool) -> None:
        if not self._has_body:
            body = b""
        elif self._left is not None:
            self._left -= len(body)
            if self._left < 0 or (is_last and self._left):
                raise ValueError("the response's length is not its Content-Length")
        elif self._is_chunked:
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            if is_last:
                body += b"0\r\n\r\n"

        if data := self._head + body:
            self._head = b""
            self._has_written = True
            self._channel.write(data)
        if is_last:
            self.has_responded = True
            self.wake()
            self._on_response(self)


def _is_about_disconnect(error: BaseException) -> bool:
    """Whether an error only says that the caller has left, in our words or in Starlette's."""
    if group := getattr(error, "exceptions", None):
        return all(map(_is_about_disconnect, group))
    return isinstance(error, Disconnected) or type(error).__name__ == "ClientDisconnect"
