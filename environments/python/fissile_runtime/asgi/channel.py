"""A connection's transport, with flow control in both directions."""

from __future__ import annotations

import asyncio


class Channel:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        # The peer has closed the connection, or its sending half, which is how a router reports a hang-up.
        self.peer_left = False
        # Clear while the peer is too far behind in reading.
        self.writable = asyncio.Event()
        self.writable.set()
        self._is_paused = False

    def write(self, data: bytes) -> None:
        # uvloop raises an error for a write to a closed transport.
        if not self.transport.is_closing():
            self.transport.write(data)

    def pause_reading(self) -> None:
        if not self.transport.is_closing():
            self._is_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self._is_paused and not self.peer_left and not self.transport.is_closing():
            self._is_paused = False
            self.transport.resume_reading()

    def note_peer_left(self) -> None:
        self.peer_left = True
        self.writable.set()
