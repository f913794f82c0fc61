"""The calls that are running in an ASGI application, for which a stop waits."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

STANDARD_ERROR = 2


class Calls:
    """A call lasts until the application returns, so it includes the background tasks of its response."""

    def __init__(self) -> None:
        self._scopes: dict[asyncio.Task[Any], Mapping[str, Any]] = {}
        # Each of these closes one open WebSocket, whose call would not end by itself.
        self.websocket_closers: set[Callable[[], None]] = set()

    def __len__(self) -> int:
        return len(self._scopes)

    def begin(self, scope: Mapping[str, Any]) -> asyncio.Task[Any]:
        """Records the current task as a call, and gives it for `end`."""
        task = asyncio.current_task()
        assert task is not None
        self._scopes[task] = scope
        return task

    def end(self, task: asyncio.Task[Any]) -> None:
        self._scopes.pop(task, None)

    async def finish(self) -> None:
        """Closes the WebSockets, and returns once no call is running."""
        while self._scopes:
            for close in list(self.websocket_closers):
                close()
            await asyncio.wait(list(self._scopes))

    def report_cut_off(self) -> None:
        """Logs each call that is still running, once. A signal handler may call this."""
        with contextlib.suppress(KeyError, OSError):
            while True:
                _, scope = self._scopes.popitem()
                call = f"{scope.get('method', 'WebSocket')} {quote(scope.get('path', ''), errors='replace')}"
                line = f"The instance is stopping, which cuts off {call} or its background tasks\n"
                # `print` would fail if the signal has interrupted another `print`.
                os.write(STANDARD_ERROR, line.encode())
