"""Runs an ASGI application for one WebSocket. It takes no slot, since its peers must be able to join it."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable
from typing import Any

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from ..current_request import current
from .channel import Channel
from .interface import Disconnected, Message, Service

MAX_MESSAGE_BYTES = 16 << 20
MESSAGES_QUEUED = 32
# How long the peer has to answer a close frame.
CLOSING_SECONDS = 2


class WebSocketConnection(asyncio.Protocol):
    def __init__(
        self, service: Service, channel: Channel, scope: dict[str, Any], on_end: Callable[[], None] | None
    ) -> None:
        """`scope` is that of the HTTP request which asks for the upgrade."""
        self._service = service
        self._channel = channel
        self._scope = scope
        self._on_end = on_end
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._messages: asyncio.Queue[Message] = asyncio.Queue()
        # Frames that arrive before the application has accepted the connection.
        self._early = b""
        # The message that is arriving.
        self._parts: list[Any] = []
        self._length = 0
        self._disconnect: Message | None = None

    def begin(self, target: bytes, rest: bytes) -> None:
        scope = self._scope
        try:
            self._protocol.initiate_upgrade_connection(scope["headers"], target.decode("ascii", "ignore"))
            request = next(self._protocol.events())
        except RemoteProtocolError as error:
            self._channel.write(self._protocol.send(error.event_hint or events.RejectConnection()))
            self._channel.transport.close()
            return
        assert isinstance(request, events.Request)
        del scope["method"]
        scope["type"] = "websocket"
        scope["scheme"] = "wss" if scope["scheme"] == "https" else "ws"
        scope["subprotocols"] = request.subprotocols
        scope["extensions"] = {"websocket.http.response": {}}
        self._early = rest
        self._messages.put_nowait({"type": "websocket.connect"})
        self._service.spawn(self._run()).add_done_callback(self._service.tasks.discard)

    def data_received(self, data: bytes) -> None:
        state = self._protocol.state
        if state is ConnectionState.CONNECTING:
            self._early += data
            self._channel.pause_reading()
        elif state in (ConnectionState.OPEN, ConnectionState.LOCAL_CLOSING):
            self._protocol.receive_data(data)
            for event in self._protocol.events():
                self._handle(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._channel.note_peer_left()
        self._note_disconnect(CloseReason.ABNORMAL_CLOSURE, "")
        if self._on_end is not None:
            self._on_end()

    def pause_writing(self) -> None:
        self._channel.writable.clear()

    def resume_writing(self) -> None:
        self._channel.writable.set()

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.CloseConnection):
            self._close(event.code, event.reason or "")
            self._channel.transport.close()
        elif self._disconnect is not None:
            return
        elif isinstance(event, events.Ping):
            self._write(event.response())
        elif isinstance(event, events.Message):
            self._parts.append(event.data)
            self._length += len(event.data)
            if self._length > MAX_MESSAGE_BYTES:
                self._close(CloseReason.MESSAGE_TOO_BIG, "")
            elif event.message_finished:
                self._deliver()

    def _deliver(self) -> None:
        if isinstance(self._parts[0], str):
            self._messages.put_nowait({"type": "websocket.receive", "text": "".join(self._parts)})
        else:
            self._messages.put_nowait({"type": "websocket.receive", "bytes": b"".join(self._parts)})
        self._parts = []
        self._length = 0
        if self._messages.qsize() >= MESSAGES_QUEUED:
            self._channel.pause_reading()

    async def _run(self) -> None:
        current.set(self._scope)
        code = CloseReason.NORMAL_CLOSURE
        calls = self._service.calls
        call = calls.begin(self._scope)
        calls.websocket_closers.add(self._close_for_stop)
        try:
            await self._service.application(self._scope, self._receive, self._send)
        except Disconnected:
            pass
        except BaseException:
            traceback.print_exc()
            code = CloseReason.INTERNAL_ERROR
        calls.websocket_closers.discard(self._close_for_stop)
        calls.end(call)
        if self._protocol.state is ConnectionState.CONNECTING:
            self._reject(500)
        else:
            self._close(code, "")

    async def _receive(self) -> Message:
        if self._disconnect is not None and self._messages.empty():
            return self._disconnect
        message = await self._messages.get()
        if self._messages.empty():
            self._channel.resume_reading()
        return message

    async def _send(self, message: Message) -> None:
        await self._channel.writable.wait()
        kind = message["type"]
        state = self._protocol.state
        if kind == "websocket.close":
            if state is ConnectionState.CONNECTING:
                self._reject(403)
            else:
                self._close(message.get("code", CloseReason.NORMAL_CLOSURE), message.get("reason") or "")
        elif self._disconnect is not None:
            raise Disconnected("the WebSocket is closed")
        elif kind == "websocket.send" and state is ConnectionState.OPEN:
            text = message.get("text")
            self._write(events.BytesMessage(message["bytes"]) if text is None else events.TextMessage(text))
        elif kind == "websocket.accept" and state is ConnectionState.CONNECTING:
            headers = list(message.get("headers") or ())
            self._write(events.AcceptConnection(subprotocol=message.get("subprotocol"), extra_headers=headers))
            self._channel.resume_reading()
            if self._early:
                self.data_received(self._early)
        elif kind == "websocket.http.response.start" and state is ConnectionState.CONNECTING:
            self._write(events.RejectConnection(message["status"], list(message.get("headers", ())), has_body=True))
        elif kind == "websocket.http.response.body" and state is ConnectionState.REJECTING:
            is_last = not message.get("more_body")
            self._write(events.RejectData(message.get("body", b""), body_finished=is_last))
            if is_last:
                self._channel.transport.close()
        else:
            raise RuntimeError(f"the ASGI message {kind!r} is out of place")

    def _reject(self, status: int) -> None:
        self._write(events.RejectConnection(status))
        self._channel.transport.close()

    def _close(self, code: int, reason: str) -> None:
        """Sends a close frame if one is due. The connection ends with the peer's, or after a time."""
        if self._protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._write(events.CloseConnection(code, reason))
        if self._disconnect is None:
            self._note_disconnect(code, reason)
            self._channel.resume_reading()
            self._service.loop.call_later(CLOSING_SECONDS, self._channel.transport.close)

    def _close_for_stop(self) -> None:
        if self._disconnect is None:
            self._close(CloseReason.SERVICE_RESTART, "")

    def _note_disconnect(self, code: int, reason: str) -> None:
        if self._disconnect is None:
            self._disconnect = {"type": "websocket.disconnect", "code": int(code), "reason": reason}
            self._messages.put_nowait(self._disconnect)

    def _write(self, event: events.Event) -> None:
        self._channel.write(self._protocol.send(event))
