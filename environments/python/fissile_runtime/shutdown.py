"""Ends the process on SIGTERM. It runs the function's exit handlers, briefly, and waits for none of its threads."""

from __future__ import annotations

import atexit
import os
import signal
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from . import forking

EXIT_SECONDS = 2
# How long ASGI calls may go on after SIGTERM, unless the load says otherwise.
LEAST_FINISH_SECONDS = 0.2
# The timer takes no more than this on every system.
MOST_FINISH_SECONDS = 10**8


class Delegate(NamedTuple):
    """What finishes its work before the exit. Its functions run in a signal handler, and must return at once."""

    # It must see to it that `exit_now` is called.
    begin_exit: Callable[[], object]
    finish_seconds: float
    # It is called if the work lasts longer than that. The process then has `EXIT_SECONDS` left.
    give_up: Callable[[], object]


_delegate: Delegate | None = None
_is_exiting = False


def handle_signals() -> None:
    signal.signal(signal.SIGTERM, _on_signal)
    signal.signal(signal.SIGINT, _on_signal)


def finish_seconds(load_request: Mapping[str, Any]) -> float:
    """How long ASGI calls may go on after SIGTERM, by the WSGI environment of the load."""
    text = load_request.get("HTTP_X_FISSILE_FINISH_SECONDS", "")
    seconds = float(text) if text.isdecimal() else 0
    return min(max(seconds, LEAST_FINISH_SECONDS), MOST_FINISH_SECONDS)


def delegate_to(delegate: Delegate) -> None:
    global _delegate
    _delegate = delegate


def limit_exit() -> None:
    """Ends the process after `EXIT_SECONDS`, whatever it is doing then."""
    signal.alarm(EXIT_SECONDS)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))


def exit_now() -> NoReturn:
    atexit._run_exitfuncs()
    os._exit(0)


def _on_signal(number: int, _frame: object) -> None:
    global _is_exiting
    if forking.is_functions_child():
        # It has inherited this handler, but the exit handlers are its parent's.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    if _is_exiting:
        return
    _is_exiting = True
    delegate = _delegate
    if delegate is None:
        limit_exit()
        exit_now()

    def on_overdue(*_: object) -> None:
        limit_exit()
        delegate.give_up()

    # The limit is kept by a signal, since the function may be blocking its event loop.
    signal.signal(signal.SIGALRM, on_overdue)
    signal.setitimer(signal.ITIMER_REAL, delegate.finish_seconds)
    delegate.begin_exit()
