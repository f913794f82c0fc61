"""Gives blocking functions their coroutine forms."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from concurrent.futures import ThreadPoolExecutor
    from typing import ParamSpec, TypeVar

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")

_CALLS_AT_ONCE = 256


def coroutine_form(blocking: Callable[Arguments, Result]) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """A function that takes the same arguments, and doesn't block the event loop."""

    @functools.wraps(blocking)
    async def in_thread(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        import asyncio
        import contextvars

        call = functools.partial(blocking, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(_threads(), contextvars.copy_context().run, call)

    in_thread.__name__ = in_thread.__qualname__ = f"{blocking.__name__}_async"
    return in_thread


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """The loop's own pool has a few threads for each processor, which slow calls would use up."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_CALLS_AT_ONCE, "fissile-call")


# A fork has none of the pool's threads.
os.register_at_fork(after_in_child=_threads.cache_clear)
