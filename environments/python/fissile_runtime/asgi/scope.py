"""Makes a request's scope, with the host, scheme, client and mount point that it had at the router."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple
from urllib.parse import unquote

from .. import forwarded
from .interface import Headers, Service

MAY_DECLINE = b"x-fissile-may-decline"
ORIGINS_REMEMBERED = 32

Address = tuple[str, int]


class _Origin(NamedTuple):
    scheme: str
    host: bytes
    server: Address
    root_path: str


def make_scope(
    service: Service,
    method: bytes,
    target: bytes,
    version: str,
    values: dict[bytes, bytes],
    repeats: Headers,
    peer: Address,
) -> dict[str, Any]:
    """`values` has the first value of each header, and `repeats` any further ones. `values` gets those too."""
    shown = values.copy()
    if repeats:
        _join_repeats(values, repeats)
        repeats = [header for header in repeats if header[0] not in (b"host", MAY_DECLINE)]

    raw_path, _, query = target.partition(b"?")
    path = raw_path.decode(errors="replace")
    if "%" in path:
        path = unquote(path)

    host = values.get(b"host", b"localhost")
    if service.is_handler:
        origin = _origin(host, b"", b"", b"", b"")
    else:
        mount = values.get(b"x-forwarded-prefix", b"")
        origin = _origin(
            host, values.get(b"x-forwarded-host"), values.get(b"forwarded"), values.get(b"x-forwarded-proto"), mount
        )
        if mount and service.path_has_root:
            path = origin.root_path + path
            raw_path = mount + raw_path
        if addresses := values.get(b"x-forwarded-for"):
            peer = (forwarded.client(addresses.decode("latin-1")), 0)

    # The application must not see the token. It could forge a decline, and have its request run twice.
    shown.pop(MAY_DECLINE, None)
    shown[b"host"] = origin.host
    return {
        "type": "http",
        # From 2.4 on, Starlette stops listening for a disconnect, and a silent stream would never end.
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": version,
        "method": method.decode(),
        "scheme": origin.scheme,
        "server": origin.server,
        "client": peer,
        "root_path": origin.root_path,
        "path": path,
        "raw_path": raw_path,
        "query_string": query,
        "headers": [*shown.items(), *repeats],
        "state": service.state.copy(),
    }


def _join_repeats(values: dict[bytes, bytes], repeats: Headers) -> None:
    lists = {name: [values[name]] for name, _ in repeats}
    for name, value in repeats:
        lists[name].append(value)
    values.update((name, b", ".join(each)) for name, each in lists.items())


@functools.lru_cache(ORIGINS_REMEMBERED)
def _origin(
    endpoint: bytes, forwarded_host: bytes | None, forwarded_list: bytes | None, proto: bytes | None, mount: bytes
) -> _Origin:
    host = forwarded.host(_text(forwarded_host), _text(forwarded_list)) or _text(endpoint)
    secure = forwarded.is_secure(_text(proto))
    server = forwarded.name_and_port(host, secure=secure)
    root_path = unquote(mount.decode(errors="replace"))
    return _Origin("https" if secure else "http", host.encode("latin-1"), server, root_path)


def _text(value: bytes | None) -> str:
    return (value or b"").decode("latin-1")
