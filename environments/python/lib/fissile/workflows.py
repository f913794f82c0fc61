"""Starts and follows runs of the workflows of this namespace."""

from __future__ import annotations

import json
import re
import time
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from ._api import expect, send
from ._request import content, duration, form
from ._threads import coroutine_form

_RUNS = "/v1/workflow/runs"
_RUN_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
# The platform waits for no longer in one request.
_LONGEST_POLL_SECONDS = 10.0


class RunFailed(Exception):
    """A run has failed, timed out or been cancelled. `cause` is the JSON value that came with its error."""

    def __init__(self, id: str, phase: str, error_type: str | None = None, cause: Any = None) -> None:
        super().__init__(id, phase, error_type, cause)
        self.id = id
        self.phase = phase
        self.error_type = error_type
        self.cause = cause

    def __str__(self) -> str:
        error = f", with {self.error_type}: {self.cause}" if self.error_type else ""
        return f"the run {self.id} has ended as {self.phase}{error}"


def start(name: str, input: Any = None, *, key: str | None = None) -> str:
    """Gives the run's id once it is on disk. If a run of the workflow has this key, it gives that one's."""
    headers, body = content(input, None)
    reply = send("POST", f"{_RUNS}?" + form({"workflow": name, "key": _checked_key(key)}), headers, body)
    # An earlier run with the key may have ended, which is a 200.
    return str(json.loads(expect(200 if reply.status == 200 else 202, reply).body)["id"])


def status(id: str) -> dict[str, Any]:
    """Where a run stands. Its `phase` is Pending, Running, Succeeded, Failed, Cancelled or TimedOut."""
    return _read(_run(id))


def wait(id: str, timeout: float | timedelta | None = None) -> Any:
    """Gives the run's output. It raises `RunFailed`, or `TimeoutError` if the run is still going on after `timeout`."""
    deadline = float("inf")
    if timeout is not None:
        duration("timeout", timeout)
        deadline = time.monotonic() + (timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)

    while True:
        seconds = max(0.0, min(deadline - time.monotonic(), _LONGEST_POLL_SECONDS))
        run = _read(f"{_run(id)}?wait={duration('timeout', seconds)}")
        if run["phase"] == "Succeeded":
            return run.get("output")
        if run["phase"] not in ("Pending", "Running"):
            raise RunFailed(run["id"], run["phase"], run.get("errorType"), run.get("cause"))
        if time.monotonic() >= deadline:
            raise TimeoutError(f"the run {run['id']} has not ended yet")


def signal(id: str, name: str, payload: Any = None, *, key: str | None = None) -> None:
    """Returns once the signal is on disk. Of several that have the same name and key, only the first counts."""
    headers, body = content(payload, None)
    target = f"{_run(id)}/signals/{quote(name, safe='')}?" + form({"key": _checked_key(key)})
    expect(202, send("POST", target, headers, body))


def cancel(id: str) -> dict[str, Any]:
    """Ends a run, and gives its status."""
    return dict(json.loads(expect(200, send("POST", f"{_run(id)}/cancel")).body))


def _read(target: str) -> dict[str, Any]:
    return dict(json.loads(expect(200, send("GET", target, is_read=True)).body))


def _run(id: str) -> str:
    if not _RUN_ID.fullmatch(id):
        raise ValueError(f"{id!r} is not the id of a run")
    return f"{_RUNS}/{id}"


def _checked_key(key: str | None) -> str | None:
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be text, and not {type(key).__name__}")
    return key


start_async = coroutine_form(start)
status_async = coroutine_form(status)
wait_async = coroutine_form(wait)
signal_async = coroutine_form(signal)
cancel_async = coroutine_form(cancel)
