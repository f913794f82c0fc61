"""Sends requests to the platform's API, over connections that all threads share."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import SplitResult

from ._connection import Connection, Reply
from ._errors import Error, VersionConflict
from ._request import carried_headers, credential

_MAX_IDLE_CONNECTIONS = 32
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# A function may pass on the headers of its own request, but these describe that request's connection.
_CONNECTION_HEADERS = frozenset(["connection", "content-length", "expect", "host", "transfer-encoding", "upgrade"])

# `append` and `pop` are atomic, so this needs no lock, which a fork might inherit while it is held.
_idle: list[Connection] = []


def send(
    method: str,
    target: str,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    *,
    is_read: bool = False,
) -> Reply:
    """Gives the reply whatever its status. Only a read is ever sent twice."""
    base, token = credential()
    all_headers = {**carried_headers(), **(headers or {}), "x-fissile-token": token}
    request = _encode(method, target, base.netloc, all_headers, body or b"")

    kept = _take_idle(base.netloc)
    if kept is not None:
        try:
            return _exchange(kept, request)
        except Error as error:
            # The router may have closed the connection while the request was on its way.
            if not is_read or not isinstance(error.__cause__, ConnectionError):
                raise
    return _exchange(_connect(base), request)


def expect(status: int, reply: Reply) -> Reply:
    """Raises the refusal that any other status stands for."""
    if reply.status == status:
        return reply
    cause, code = _refusal(reply)
    raise (VersionConflict if code == "version_conflict" else Error)(cause, reply.status, code)


def _refusal(reply: Reply) -> tuple[str, str]:
    """A refusal's cause and code. Only the state API has codes, so any other is named for its status."""
    text = reply.body.decode(errors="replace").strip()
    try:
        fields = json.loads(text)
        return fields["error"], fields["code"]
    except (ValueError, TypeError, KeyError):
        phrase = next((status.phrase for status in HTTPStatus if status == reply.status), "refused")
        code = "too_large" if reply.status == 413 else phrase.lower().replace(" ", "_")
        return text or f"the platform answered {reply.status}", code


def _encode(method: str, target: str, host: str, headers: Mapping[str, str], body: bytes) -> bytes:
    if not _TOKEN.fullmatch(method):
        raise ValueError(f"{method!r} is not a method")
    head = f"{method} {target} HTTP/1.1\r\nhost: {host}\r\n"
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name) or _CONTROL_CHARACTER.search(value):
            raise ValueError(f"the header {name!r} has a character that HTTP doesn't allow")
        if name not in _CONNECTION_HEADERS:
            head += f"{name}: {value}\r\n"
    # The length of a buffer such as an array counts its items, and not its bytes.
    if (length := memoryview(body).nbytes) or method != "GET":
        head += f"content-length: {length}\r\n"
    return f"{head}\r\n".encode() + body


def _connect(base: SplitResult) -> Connection:
    try:
        return Connection(base)
    except OSError as error:
        raise Error(f"can't reach the platform at {base.netloc}: {error}", 0, "unreachable") from error


def _exchange(connection: Connection, request: bytes) -> Reply:
    try:
        return connection.exchange(request)
    except (OSError, ValueError) as error:
        cause = f"the platform did not answer, and the request may have taken effect: {error}"
        raise Error(cause, 0, "no_response") from error
    finally:
        if connection.is_reusable and len(_idle) < _MAX_IDLE_CONNECTIONS:
            _idle.append(connection)
        else:
            connection.close()


def _take_idle(address: str) -> Connection | None:
    while True:
        try:
            connection = _idle.pop()
        except IndexError:
            return None
        if connection.address == address and not connection.is_stale():
            return connection
        connection.close()


def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


# A fork that used its parent's connections would read its parent's replies.
os.register_at_fork(after_in_child=_close_idle)
