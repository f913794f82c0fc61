"""Keeps a module that starts a server of its own, as with an unguarded `app.run()`, from hanging its load."""

from __future__ import annotations

import contextlib
import sys
import traceback
from _thread import LockType, get_ident
from collections.abc import Iterator
from typing import Any

from .import_hooks import after_each_import
from .unpatched import allocate_lock, start_new_thread

SLOW_LOAD_SECONDS = 10
FRAMES_SHOWN = 12

_loading_threads: set[int] = set()


def install() -> None:
    after_each_import("flask.app", lambda module: _skip_while_loading(module.Flask, "app.run()"))
    after_each_import("uvicorn", lambda module: _skip_while_loading(module, "uvicorn.run()"))


@contextlib.contextmanager
def loading(*, report_if_slow: bool) -> Iterator[None]:
    """Skips the servers that are known. For any other, `report_if_slow` has the log say where the load stands."""
    thread = get_ident()
    done = allocate_lock()
    done.acquire()
    if report_if_slow:
        start_new_thread(_report_if_slow, (thread, done))
    _loading_threads.add(thread)
    try:
        yield
    finally:
        _loading_threads.discard(thread)
        done.release()


def _skip_while_loading(owner: Any, call: str) -> None:
    # A package's own module may have the same name and nothing else in common.
    if (run := getattr(owner, "run", None)) is None:
        return

    def run_unless_loading(*args: Any, **kwargs: Any) -> Any:
        if get_ident() not in _loading_threads:
            return run(*args, **kwargs)
        print(f"{call} is skipped, since the platform serves the application", file=sys.stderr)
        return None

    owner.run = run_unless_loading


def _report_if_slow(thread: int, done: LockType) -> None:
    if done.acquire(timeout=SLOW_LOAD_SECONDS):
        return
    frames = traceback.extract_stack(sys._current_frames().get(thread))
    shown = [frame for frame in frames if not frame.filename.startswith("<frozen")][-FRAMES_SHOWN:]
    print(
        f"The application is still loading after {SLOW_LOAD_SECONDS} seconds. If it starts a server of its own, "
        'put that under `if __name__ == "__main__":`. It is at:\n' + "".join(traceback.format_list(shown)),
        end="",
        file=sys.stderr,
    )
