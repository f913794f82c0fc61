"""Makes `asyncio` and `multiprocessing` work for a function as they do on Fission's image."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from _thread import get_ident
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .import_hooks import after_import
from .loader import SINGLE_FILE, STAND_IN

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# The name and the file of the loaded function's module, until they are linked.
_alias: tuple[str, str] | None = None
# The signals that each forking thread had blocked before.
_masks: dict[int, Iterable[int]] = {}
# Its `loop` is what `get_event_loop` last gave this thread.
_given = threading.local()


def adjust_standard_library() -> None:
    after_import("asyncio", _make_event_loops_on_demand)
    if sys.platform == "linux":
        after_import("multiprocessing", _fork_by_default)
    os.register_at_fork(before=_block_sigterm, after_in_parent=_restore_signals, after_in_child=_restore_signals)


def _block_sigterm() -> None:
    """Python discards a handled signal that reaches a child as it starts, and a pool then waits for it for ever."""
    _masks[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _restore_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks.pop(get_ident()))


def _make_event_loops_on_demand(asyncio: ModuleType) -> None:
    """Python makes a loop for `get_event_loop` only on the main thread, and from 3.14 on not at all."""
    get_existing = asyncio.get_event_loop

    def get_event_loop() -> Any:
        try:
            loop = get_existing()
        except RuntimeError:
            loop = asyncio.new_event_loop()
            asyncio.set_event_loop(loop)
        _given.loop = loop
        return loop

    vars(asyncio)["get_event_loop"] = get_event_loop
    vars(asyncio.events)["get_event_loop"] = get_event_loop


def loop_in_use() -> AbstractEventLoop | None:
    """The open event loop that code on this thread has asked for, if any."""
    loop: AbstractEventLoop | None = getattr(_given, "loop", None)
    return None if loop is None or loop.is_closed() else loop


def _fork_by_default(multiprocessing: ModuleType) -> None:
    """Python 3.14 defaults to a fork server, whose children lack the function's state and its request."""
    # `set_start_method` may be called only once, and that call is left for the function.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")


def share_with_children(package: str) -> None:
    """Lets a spawned child import the loaded function's module, if that is not on `sys.path` under its name.

    Such a child inherits `sys.path`, and imports the module of each function that it is sent.
    """
    global _alias
    if not os.path.isdir(package):
        _alias = (f"{SINGLE_FILE}.py", package)
    elif STAND_IN in sys.modules:
        _alias = (STAND_IN, package)
    else:
        _alias = None
    after_import("multiprocessing", _link_alias)


def forget_function() -> None:
    global _alias
    _alias = None


def _link_alias(_multiprocessing: ModuleType) -> None:
    if _alias is None:
        return
    name, target = _alias
    forget_function()
    # A container may have no folder to write to. Forked children work without the link.
    with contextlib.suppress(OSError):
        folder = tempfile.mkdtemp(prefix="fissile-function-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.symlink(os.path.abspath(target), os.path.join(folder, name))
        sys.path.append(folder)
