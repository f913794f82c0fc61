"""What the platform offers a function. It needs only the standard library."""

from __future__ import annotations

import functools
import http.client
import json as json_module
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

__all__ = ["Response", "call", "call_async"]

_CARRIED_HEADERS = ("x-fission-request-id", "traceparent", "tracestate")
_ASYNC_CALLS_AT_ONCE = 256


@dataclass(frozen=True)
class Response:
    """A function's whole answer. The names in `headers` may be written in any case."""

    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode(self.headers.get_content_charset() or "utf-8", errors="replace")

    def json(self) -> Any:
        return json_module.loads(self.body)


def call(
    function: str,
    path: str = "",
    *,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    json: Any = None,
    data: bytes | str | Mapping[str, Any] | None = None,
    timeout: float | None = None,
) -> Response:
    """Calls a function of this namespace, as `name` or `name:alias`, and gives its answer whatever the status.

    The method is POST if there is `json` or `data`, and otherwise GET. Redirects are not followed.
    """
    base = urlsplit(os.environ.get("FISSILE_CALL_URL", ""))
    token = os.environ.get("FISSILE_CALL_TOKEN")
    if not base.netloc or not token:
        raise RuntimeError("this process can't call functions: it has no FISSILE_CALL_URL and FISSILE_CALL_TOKEN")
    if json is not None and data is not None:
        raise ValueError("give either json or data, not both")

    sent = _carried_headers()
    if isinstance(data, Mapping):
        data = _form(data)
        sent["content-type"] = "application/x-www-form-urlencoded"
    body = data.encode() if isinstance(data, str) else data
    if json is not None:
        body = json_module.dumps(json).encode()
        sent["content-type"] = "application/json"
    sent.update((name.lower(), value) for name, value in (headers or {}).items())
    sent["x-fissile-token"] = token

    connect = http.client.HTTPSConnection if base.scheme == "https" else http.client.HTTPConnection
    connection = connect(base.netloc, timeout=timeout)
    try:
        target = base.path.rstrip("/") + _target(function, path, params)
        connection.request(method or ("GET" if body is None else "POST"), target, body, sent)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()


async def call_async(function: str, path: str = "", **options: Any) -> Response:
    """Like `call`, without blocking the event loop."""
    import asyncio
    import contextvars

    in_this_request = functools.partial(contextvars.copy_context().run, call, function, path, **options)
    return await asyncio.get_running_loop().run_in_executor(_threads(), in_this_request)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """The loop's own pool has a few threads for each processor, which slow calls would use up."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_ASYNC_CALLS_AT_ONCE, "fissile-call")


def _target(function: str, path: str, params: Mapping[str, Any] | None) -> str:
    if path and not path.startswith(("/", "?")):
        path = f"/{path}"
    target = "/" + quote(function, safe=":") + quote(path, safe="/?%:@!$&'()*+,;=")
    if query := _form(params or {}):
        target += ("&" if "?" in target else "?") + query
    return target


def _form(fields: Mapping[str, Any]) -> str:
    return urlencode({name: value for name, value in fields.items() if value is not None}, doseq=True)


def _carried_headers() -> dict[str, str]:
    # A child process that `multiprocessing` has spawned has no runtime, and serves no request.
    request = sys.modules.get("fissile_runtime.current_request")
    if request is None:
        return {}
    return {name: value for name in _CARRIED_HEADERS if (value := request.header(name))}
