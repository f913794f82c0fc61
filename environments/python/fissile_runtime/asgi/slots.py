"""Limits how many requests are inside an ASGI application at once, as `requestsPerPod` does."""

from __future__ import annotations

import asyncio
from collections import deque


class Slots:
    """A semaphore that admits tasks in the order of their arrival, which asyncio's doesn't in Python 3.9."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[asyncio.Future[None]] = deque()

    def take_or_queue(self) -> asyncio.Future[None] | None:
        """Takes a free slot. If there is none, gives a future that is done once its task has one."""
        if self._free:
            self._free -= 1
            return None
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        return turn

    def release(self) -> None:
        while self._waiting:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
