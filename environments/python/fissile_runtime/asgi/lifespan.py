"""Runs an ASGI application's startup and shutdown."""

from __future__ import annotations

import asyncio
import sys
import traceback

from ..entry_point import EntryPointError
from .interface import Message, Service


class Lifespan:
    """It must be made inside the running loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        # None says that the application has returned or raised, as one without a lifespan does.
        self._replies: asyncio.Queue[Message | None] = asyncio.Queue()
        self._has_reported_failure = False
        self._task = service.loop.create_task(self._run())

    async def start_up(self) -> None:
        if (failure := await self._announce("lifespan.startup")) is not None:
            raise EntryPointError(f"the application's startup failed:\n{failure}")

    async def shut_down(self) -> None:
        if not self._task.done() and (failure := await self._announce("lifespan.shutdown")) is not None:
            print(f"The application's shutdown failed:\n{failure}", file=sys.stderr)

    async def _announce(self, event: str) -> str | None:
        """Gives the application's message if it reports a failure."""
        self._events.put_nowait({"type": event})
        reply = await self._replies.get()
        if reply is not None and reply["type"] == f"{event}.failed":
            return reply.get("message") or "it gave no reason"
        return None

    async def _run(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self._service.state}
        try:
            await self._service.application(scope, self._events.get, self._send)
        except BaseException as error:
            # By the specification, an error only means that the application has no lifespan. One that has taken
            # the event and then raises may have meant more.
            has_taken_event = self._events.empty()
            if has_taken_event and not self._has_reported_failure and not isinstance(error, _NotLifespanError):
                print("The application is served without its lifespan, which raised:", file=sys.stderr)
                traceback.print_exc()
        finally:
            self._replies.put_nowait(None)

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            raise _NotLifespanError
        self._has_reported_failure = message["type"].endswith(".failed")
        self._replies.put_nowait(message)


class _NotLifespanError(Exception):
    """The application has answered as if to a request."""
