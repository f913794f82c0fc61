"""Serves an ASGI application on an event loop, which takes over sockets from the threaded server."""

from __future__ import annotations

import asyncio
import functools
import os
import re
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .. import concurrency, shutdown
from ..unpatched import start_new_thread
from .connection import HttpConnection
from .interface import Application, Service
from .lifespan import Lifespan
from .slots import Slots

try:
    from uvloop import new_event_loop
except ImportError:
    from asyncio import new_event_loop  # type: ignore[assignment]

BACKLOG = 4096
FIRST_STARLETTE_WITH_ROOT_IN_PATH = (0, 33)


class AsgiApp:
    def __init__(self, application: Application, *, is_handler: bool, shares_host: bool) -> None:
        """Runs the application's startup. Unless it shares its host, `run` must follow."""
        self._shares_host = shares_host
        self._lifespan: Lifespan | None = None
        # Objects that the application made while it was imported may be bound to a loop already.
        self.loop = _shared_loop() if shares_host else concurrency.loop_in_use() or new_event_loop()
        self._service = Service(application, self.loop, is_handler=is_handler)
        self._service.path_has_root = not _has_old_starlette()
        # It is random, since every other path is the application's, and so that only the platform knows it.
        self.finish_path = f"/{os.urandom(16).hex()}"
        self._service.finish_path = self.finish_path.encode()
        if not is_handler:
            asyncio.set_event_loop(self.loop)
            self.loop.run_until_complete(self._start_up())

    def finish_on_sigterm(self, seconds: float) -> None:
        """Has SIGTERM give the running calls this long, and then run the application's shutdown."""

        def begin_exit() -> None:
            self.loop.call_soon_threadsafe(self._service.spawn, self._shut_down(seconds))

        shutdown.delegate_to(shutdown.Delegate(begin_exit, seconds, self._service.calls.report_cut_off))

    def limit_requests(self, count: int) -> None:
        self._service.slots = Slots(count)

    def takes_websockets(self) -> bool:
        return not self._service.is_handler

    def serve(self, environ: dict[str, Any], _start_response: object) -> NoReturn:
        """Takes over a connection on which the threaded server has read a request, from any thread."""
        stream, received = environ["fissile.connection"].surrender(environ)
        # In a host of many functions, the connection's next request could be for another.
        on_end = (lambda: None) if self._shares_host else None
        self.loop.call_soon_threadsafe(self.adopt, stream, received, on_end)
        raise ConnectionAbortedError("the event loop has the connection")

    def adopt(self, stream: socket.socket, received: bytes, on_end: Callable[[], None] | None) -> None:
        """Serves a connection. If there is an `on_end`, that is for one request."""
        connection = HttpConnection(self._service, received, on_end)
        self._service.spawn(self._connect(connection, stream)).add_done_callback(self._service.tasks.discard)

    def run(self, listener: socket.socket | None) -> NoReturn:
        asyncio.set_event_loop(self.loop)
        if listener is not None:
            accepting = self.loop.create_server(lambda: HttpConnection(self._service), sock=listener, backlog=BACKLOG)
            self._server = self.loop.run_until_complete(accepting)
        _run_for_good(self.loop)

    async def _connect(self, connection: HttpConnection, stream: socket.socket) -> None:
        await self.loop.connect_accepted_socket(lambda: connection, stream)

    async def _start_up(self) -> None:
        self._lifespan = Lifespan(self._service)
        await self._lifespan.start_up()

    async def _shut_down(self, seconds: float) -> None:
        calls = self._service.calls
        try:
            if calls and seconds > shutdown.LEAST_FINISH_SECONDS:
                # If the pod's grace period ends first, this is the only sign of what was lost.
                print(f"The instance is stopping, and gives its running calls up to {seconds:g} s", file=sys.stderr)
            await asyncio.wait([self._service.spawn(calls.finish())], timeout=seconds)
            shutdown.limit_exit()
            calls.report_cut_off()
            if self._lifespan is not None:
                await self._lifespan.shut_down()
        finally:
            shutdown.exit_now()


def _run_for_good(loop: asyncio.AbstractEventLoop) -> NoReturn:
    while True:
        try:
            loop.run_forever()
        except SystemExit:
            print("A task of the function called exit(), which is ignored", file=sys.stderr)


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """The loop of a host of many functions, whose main thread goes on taking loads."""
    loop = new_event_loop()
    start_new_thread(_run_for_good, (loop,))
    return loop


def _has_old_starlette() -> bool:
    """Such a version would look for a route that begins with the mount point."""
    version = getattr(sys.modules.get("starlette"), "__version__", None)
    return version is not None and tuple(map(int, re.findall(r"\d+", version))) < FIRST_STARLETTE_WITH_ROOT_IN_PATH
