"""The parts of a request that calls, queued calls, topics and state have in common."""

from __future__ import annotations

import json as json_module
import math
import os
import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

_CARRIED_HEADERS = ("x-fission-request-id", "traceparent", "tracestate")


def credential() -> tuple[SplitResult, str]:
    """The URL for calls, and the function's token."""
    base = urlsplit(os.environ.get("FISSILE_CALL_URL", ""))
    token = os.environ.get("FISSILE_CALL_TOKEN")
    if not base.netloc or not token:
        raise RuntimeError("this process can't call the platform: it has no FISSILE_CALL_URL and FISSILE_CALL_TOKEN")
    return base, token


def function_target(base: SplitResult, function: str, path: str, params: Mapping[str, Any] | None) -> str:
    if path and not path.startswith(("/", "?")):
        path = f"/{path}"
    target = base.path.rstrip("/") + "/" + quote(function, safe=":") + quote(path, safe="/?%:@!$&'()*+,;=")
    if query := form(params or {}):
        target += ("&" if "?" in target else "?") + query
    return target


def form(fields: Mapping[str, Any]) -> str:
    return urlencode({name: value for name, value in fields.items() if value is not None}, doseq=True)


def content(json: Any, data: bytes | str | Mapping[str, Any] | None) -> tuple[dict[str, str], bytes | None]:
    """A body, after the headers that describe it."""
    if json is not None and data is not None:
        raise ValueError("give either json or data, not both")
    if json is not None:
        return {"content-type": "application/json"}, json_module.dumps(json).encode()
    if isinstance(data, Mapping):
        return {"content-type": "application/x-www-form-urlencoded"}, form(data).encode()
    return {}, data.encode() if isinstance(data, str) else data


def duration(name: str, value: float | timedelta) -> str:
    """In Go's syntax. It is rounded up, since a TTL of 0 means for ever."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, (int, float)):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, and not {value!r}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be 0 seconds or more, and finite")
    return f"{math.ceil(seconds * 1000)}ms"


def carried_headers() -> dict[str, str]:
    """The id and the trace context of the request that is being served."""
    # A child process that `multiprocessing` has spawned has no runtime, and serves no request.
    request = sys.modules.get("fissile_runtime.current_request")
    if request is None:
        return {}
    return {name: value for name in _CARRIED_HEADERS if (value := request.header(name))}
