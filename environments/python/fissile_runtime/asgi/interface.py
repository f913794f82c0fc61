"""What the parts of the ASGI server share."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from contextvars import Context
from typing import Any

from .calls import Calls
from .slots import Slots

Message = MutableMapping[str, Any]
Headers = list[tuple[bytes, bytes]]
Application = Callable[
    [Message, Callable[[], Awaitable[Message]], Callable[[Message], Awaitable[None]]], Awaitable[None]
]


class Disconnected(ConnectionError):
    """The application has sent something to a caller who has left."""


class Service:
    """An application, and what its connections have in common."""

    def __init__(self, application: Application, loop: asyncio.AbstractEventLoop, *, is_handler: bool) -> None:
        self.application = application
        self.loop = loop
        # A handler sees the request as the router sent it, and doesn't get health checks.
        self.is_handler = is_handler
        # What the application's startup has left for its requests.
        self.state: dict[str, Any] = {}
        # None if any number of requests may run at once.
        self.slots: Slots | None = None
        # Whether a scope's `path` begins with its `root_path`, as the specification has it.
        self.path_has_root = True
        self.calls = Calls()
        # A request for this path is answered once the calls have finished.
        self.finish_path: bytes | None = None
        # The loop itself keeps only weak references to tasks.
        self.tasks: set[asyncio.Task[None]] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task, which its caller must discard from `tasks`. It sees no other request's context variables."""
        task = Context().run(self.loop.create_task, coroutine)
        self.tasks.add(task)
        return task
