"""Calls another function, and waits for its answer."""

from __future__ import annotations

import http.client
import json as json_module
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._request import carried_headers, content, credential, function_target
from ._threads import coroutine_form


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
    base, token = credential()
    sent, body = content(json, data)
    sent.update(carried_headers())
    sent.update((name.lower(), value) for name, value in (headers or {}).items())
    sent["x-fissile-token"] = token

    connect = http.client.HTTPSConnection if base.scheme == "https" else http.client.HTTPConnection
    connection = connect(base.netloc, timeout=timeout)
    try:
        target = function_target(base, function, path, params)
        connection.request(method or ("GET" if body is None else "POST"), target, body, sent)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()


call_async = coroutine_form(call)
