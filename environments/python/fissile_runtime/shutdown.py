"""Ends the process on SIGTERM. It runs the function's exit handlers, briefly, and waits for none of its threads."""

from __future__ import annotations

import atexit
import os
import signal
from collections.abc import Callable
from typing import NoReturn

from . import forking

EXIT_SECONDS = 2

_begin_exit: Callable[[], object] | None = None


def handle_signals() -> None:
    signal.signal(signal.SIGTERM, _on_signal)
    signal.signal(signal.SIGINT, _on_signal)


def delegate_to(begin_exit: Callable[[], object]) -> None:
    """Has a signal call `begin_exit`, which must return at once and see to it that `exit_now` is called."""
    global _begin_exit
    _begin_exit = begin_exit


def exit_now() -> NoReturn:
    atexit._run_exitfuncs()
    os._exit(0)


def _on_signal(number: int, _frame: object) -> None:
    if forking.is_functions_child():
        # It has inherited this handler, but the exit handlers are its parent's.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(EXIT_SECONDS)
    if _begin_exit is None:
        exit_now()
    _begin_exit()
