"""The function's keyspace. The function needs `--state`.

A `ttl` is in seconds, or a timedelta. None means the keyspace's default, and 0 means for ever.
An `if_version` makes a write raise `VersionConflict` unless the key has that version. 0 means "absent".
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

from ._api import expect, send
from ._errors import VersionConflict
from ._request import duration, form
from ._threads import coroutine_form

_VERSION_HEADER = "x-fission-state-version"
_TTL_HEADER = "x-fission-state-ttl"
_PAGE_KEYS = 1000
_UPDATE_SECONDS = 30
_FIRST_BACKOFF_SECONDS = 0.002
_MAX_BACKOFF_SECONDS = 0.25


class Entry(NamedTuple):
    """A key's bytes, and its version."""

    value: bytes
    version: int

    def json(self) -> Any:
        return json.loads(self.value)


def entry(key: str) -> Entry | None:
    """A key's bytes and version, or None if it is absent."""
    reply = send("GET", _path(key), is_read=True)
    # A 404 that is not the state API's own says nothing of the key.
    if reply.status == 404 and b'"not_found"' in reply.body:
        return None
    expect(200, reply)
    return Entry(reply.body, int(reply.headers[_VERSION_HEADER]))


def get(key: str, default: Any = None) -> Any:
    """A key's JSON value, or `default` if it is absent."""
    found = entry(key)
    return default if found is None else found.json()


def set(key: str, value: Any, *, ttl: float | timedelta | None = None, if_version: int | None = None) -> int:
    """Stores a value as JSON, and gives the key's new version."""
    return set_bytes(key, _to_json(value), ttl=ttl, if_version=if_version)


def set_bytes(key: str, value: bytes, *, ttl: float | timedelta | None = None, if_version: int | None = None) -> int:
    """Stores bytes as they are, and gives the key's new version."""
    # This refuses None and text, which would otherwise be stored as nothing or fail later.
    body = bytes(memoryview(value))
    return _put(key, body, _write_headers(ttl, if_version))


def delete(key: str, *, if_version: int | None = None) -> None:
    """Deletes a key, which need not exist."""
    expect(204, send("DELETE", _path(key), _write_headers(None, if_version)))


def increment(key: str, by: int = 1, *, ttl: float | timedelta | None = None) -> int:
    """Adds to a key's integer, which starts at 0, and gives the sum. `ttl` counts only for a new key."""
    reply = send("POST", f"{_path(key)}/increment", _write_headers(ttl, None), json.dumps({"by": by}).encode())
    return int(json.loads(expect(200, reply).body)["value"])


def keys(prefix: str = "") -> list[str]:
    """All keys that begin with `prefix`, in the order of their bytes."""
    found: list[str] = []
    cursor = None
    while True:
        query = form({"prefix": prefix, "cursor": cursor, "limit": _PAGE_KEYS})
        page = json.loads(expect(200, send("GET", f"/v1/state?{query}", is_read=True)).body)
        found += page["keys"]
        cursor = page.get("cursor")
        if cursor is None:
            return found


def update(
    key: str, function: Callable[[Any], Any], default: Any = None, *, ttl: float | timedelta | None = None
) -> Any:
    """Replaces a key's JSON value, or `default`, with what `function` makes of it, and gives the new value.

    If somebody else writes the key meanwhile, it starts again. So `function` may run several times.
    Without a `ttl`, a key that exists keeps its expiry.
    """
    import copy
    import random

    expiry = {_TTL_HEADER: "keep", **_write_headers(ttl, None)}
    deadline = time.monotonic() + _UPDATE_SECONDS
    backoff = _FIRST_BACKOFF_SECONDS
    while True:
        found = entry(key)
        # `function` may change its argument, which a later attempt must not see.
        value = function(copy.deepcopy(default) if found is None else found.json())
        try:
            _put(key, _to_json(value), {**expiry, "if-match": str(0 if found is None else found.version)})
        except VersionConflict:
            if time.monotonic() > deadline:
                raise
        else:
            return value
        # The shared generator may have been seeded, and would then give all instances the same delays.
        time.sleep(random.SystemRandom().uniform(0, backoff))
        backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)


def _put(key: str, body: bytes, headers: dict[str, str]) -> int:
    return int(expect(204, send("PUT", _path(key), headers, body)).headers[_VERSION_HEADER])


def _to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def _path(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a key must be text, and not {type(key).__name__}")
    # Dots are escaped, so that nothing on the way takes the key `..` for a folder.
    return "/v1/state/" + quote(key, safe="").replace(".", "%2E")


def _write_headers(ttl: float | timedelta | None, if_version: int | None) -> dict[str, str]:
    headers = {}
    if ttl is not None:
        headers[_TTL_HEADER] = duration("ttl", ttl)
    if if_version is not None:
        headers["if-match"] = str(if_version)
    return headers


entry_async = coroutine_form(entry)
get_async = coroutine_form(get)
set_async = coroutine_form(set)
set_bytes_async = coroutine_form(set_bytes)
delete_async = coroutine_form(delete)
increment_async = coroutine_form(increment)
keys_async = coroutine_form(keys)
update_async = coroutine_form(update)
