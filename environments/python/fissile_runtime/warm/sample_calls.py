"""Calls an ASGI application through the real server, and leaves no thread, loop or socket behind."""

from __future__ import annotations

import asyncio
import socket

from ..asgi.connection import HttpConnection
from ..asgi.interface import Application, Service
from ..asgi.lifespan import Lifespan

HEADERS = "Host: localhost\r\nX-Forwarded-Host: localhost\r\nX-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Prefix: /a\r\n"


def call(application: Application, requests: list[tuple[str, str]]) -> None:
    """Each request is a method and target, and a body of JSON."""
    # Not uvloop's, since libuv keeps descriptors open for the rest of the process.
    loop = asyncio.SelectorEventLoop()
    try:
        loop.run_until_complete(_call(Service(application, loop, is_handler=False), requests))
        loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.close()


async def _call(service: Service, requests: list[tuple[str, str]]) -> None:
    lifespan = Lifespan(service)
    await lifespan.start_up()
    for line, body in requests:
        head = f"{line} HTTP/1.1\r\n{HEADERS}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        await _send(service, (head + body).encode())
    await lifespan.shut_down()


async def _send(service: Service, request: bytes) -> None:
    ended = asyncio.Event()
    ours, theirs = socket.socketpair()
    with ours:
        await service.loop.connect_accepted_socket(lambda: HttpConnection(service, request, ended.set), theirs)
        await ended.wait()
