"""Gives h11 the interface of httptools, for a Python that has no wheel of that."""

from __future__ import annotations

from typing import Any

import h11

from ..connection import MAX_HEAD_BYTES

HttpParserError = h11.RemoteProtocolError


class HttpParserUpgrade(Exception):
    """The request asks for another protocol. Its argument is the offset in the data at which that begins."""


class HttpRequestParser:
    def __init__(self, callbacks: Any) -> None:
        self._callbacks = callbacks
        self._reader = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._request: h11.Request

    def get_method(self) -> bytes:
        return self._request.method

    def get_http_version(self) -> str:
        return self._request.http_version.decode()

    def should_keep_alive(self) -> bool:
        return self._request.http_version == b"1.1" and b"close" not in self._header(b"connection")

    def should_upgrade(self) -> bool:
        return bool(self._header(b"upgrade")) and b"upgrade" in self._header(b"connection")

    def feed_data(self, data: bytes) -> None:
        self._reader.receive_data(data)
        while (event := self._reader.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self._request = event
                self._callbacks.on_url(event.target)
                for name, value in event.headers:
                    self._callbacks.on_header(name, value)
                self._callbacks.on_headers_complete()
                if self.should_upgrade():
                    raise HttpParserUpgrade(len(data) - len(self._reader.trailing_data[0]))
            elif isinstance(event, h11.Data):
                self._callbacks.on_body(bytes(event.data))
            else:
                self._callbacks.on_message_complete()
                # h11 would read no further until it had written a response, so each request gets its own reader.
                rest, _ = self._reader.trailing_data
                self._reader = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
                if rest:
                    self._reader.receive_data(rest)

    def _header(self, wanted: bytes) -> bytes:
        return b",".join(value for name, value in self._request.headers if name == wanted).lower()
