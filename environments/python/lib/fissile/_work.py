"""Queued calls, and events."""

from __future__ import annotations

import json as json_module
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from ._api import expect, send
from ._errors import Error
from ._request import content, credential, duration, form, function_target
from ._threads import coroutine_form

if TYPE_CHECKING:
    from ._call import Response

_INVOCATION_ID = re.compile(r"(?:asyncinv/)?([0-9a-f]{32})")


def enqueue(
    function: str,
    path: str = "",
    *,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    json: Any = None,
    data: bytes | str | Mapping[str, Any] | None = None,
    delay: float | timedelta | datetime | None = None,
    dedup_key: str | None = None,
) -> str:
    """Queues a call to a function of this namespace, and gives its id once the call is on disk.

    The method is POST if there is `json` or `data`, and otherwise GET.
    """
    sent, body = content(json, data)
    sent.update((name.lower(), value) for name, value in (headers or {}).items())
    sent["x-fission-invoke-mode"] = "async"
    if delay is not None:
        sent["x-fissile-delay"] = _delay(delay)
    if dedup_key is not None:
        if not isinstance(dedup_key, str):
            raise TypeError(f"dedup_key must be text, and not {type(dedup_key).__name__}")
        sent["x-fission-dedup-key"] = dedup_key

    base, _ = credential()
    target = function_target(base, function, path, params)
    reply = expect(202, send(method or ("GET" if body is None else "POST"), target, sent, body))
    if "x-fission-invocation-id" not in reply.headers:
        raise Error("the router ran the call at once, and did not queue it", reply.status, "not_queued")
    return reply.headers["x-fission-invocation-id"]


def status(id: str) -> dict[str, Any]:
    """Where a queued call stands. Its `state` is pending, running, succeeded, failed or cancelled."""
    return dict(json_module.loads(expect(200, send("GET", _invocation(id), is_read=True)).body))


def result(id: str) -> Response | None:
    """The answer to a queued call whatever its status, or None while the call has not ended."""
    from http.client import HTTPMessage

    from ._call import Response

    reply = send("GET", f"{_invocation(id)}/result", is_read=True)
    if reply.status == 202:
        return None
    if "x-fissile-truncated" in expect(200, reply).headers:
        raise Error("the call's answer was too long to be kept whole", reply.status, "result_truncated")
    headers = HTTPMessage()
    for name, value in reply.headers.items():
        headers[name] = value
    return Response(int(reply.headers["x-fissile-status"]), headers, reply.body)


def cancel(id: str) -> dict[str, Any]:
    """Cancels a queued call that has not ended, and gives its status."""
    return dict(json_module.loads(expect(200, send("DELETE", _invocation(id))).body))


def publish(
    topic: str,
    *,
    json: Any = None,
    data: bytes | str | None = None,
    key: str | None = None,
    content_type: str | None = None,
) -> int:
    """Adds an event to a topic of this namespace, and gives its number once it is on disk."""
    sent, body = content(json, data)
    if content_type is not None:
        sent["content-type"] = content_type
    target = "/v1/eventing/topic/publish?" + form({"topic": topic, "key": key})
    return int(json_module.loads(expect(200, send("POST", target, sent, body)).body)["seq"])


def _delay(delay: float | timedelta | datetime) -> str:
    if not isinstance(delay, datetime):
        return duration("delay", delay)
    if delay.utcoffset() is None:
        raise ValueError("a datetime for delay needs a time zone, as in datetime.now(timezone.utc)")
    return delay.isoformat()


def _invocation(id: str) -> str:
    match = _INVOCATION_ID.fullmatch(id)
    if match is None:
        raise ValueError(f"{id!r} is not the id of a queued call")
    return f"/v1/async/invocations/{match[1]}"


enqueue_async = coroutine_form(enqueue)
status_async = coroutine_form(status)
result_async = coroutine_form(result)
cancel_async = coroutine_form(cancel)
publish_async = coroutine_form(publish)
