"""Makes a request's scope, with the host, scheme, client and mount point that it had at the router."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple
from urllib.parse import unquote

from .. import forwarded
from .interface import Headers, Service

MAY_DECLINE = b"x-fissile-may-decline"
# The headers that the server itself reads.
NOTED = frozenset(
    [
        b"expect",
        b"forwarded",
        b"host",
        b"upgrade",
        b"x-forwarded-for",
        b"x-forwarded-host",
        b"x-forwarded-prefix",
        b"x-forwarded-proto",
        MAY_DECLINE,
    ]
)
ORIGINS_REMEMBERED = 32

Address = tuple[str, int]


class Head:
    """A request's target and headers, as they are being read."""

    __slots__ = ("headers", "noted", "target")

    def __init__(self) -> None:
        self.target = b""
        # Without those that the application must not see, and without `Host`.
        self.headers: Headers = []
        self.noted: dict[bytes, bytes] = {}


class _Origin(NamedTuple):
    scheme: str
    host: bytes
    server: Address
    root_path: str


def make_scope(service: Service, head: Head, method: str, version: str, peer: Address) -> dict[str, Any]:
    noted = head.noted
    raw_path, _, query = head.target.partition(b"?")
    path = raw_path.decode(errors="replace")
    if "%" in path:
        path = unquote(path)

    host = noted.get(b"host", b"localhost")
    if service.is_handler:
        origin = _origin(host, b"", b"", b"", b"")
    else:
        mount = noted.get(b"x-forwarded-prefix", b"")
        origin = _origin(
            host, noted.get(b"x-forwarded-host"), noted.get(b"forwarded"), noted.get(b"x-forwarded-proto"), mount
        )
        if mount and service.path_has_root:
            path = origin.root_path + path
            raw_path = mount + raw_path
        if addresses := noted.get(b"x-forwarded-for"):
            peer = (forwarded.client(addresses.decode("latin-1")), 0)

    return {
        "type": "http",
        # From 2.4 on, Starlette stops listening for a disconnect, and a silent stream would never end.
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": version,
        "method": method,
        "scheme": origin.scheme,
        "server": origin.server,
        "client": peer,
        "root_path": origin.root_path,
        "path": path,
        "raw_path": raw_path,
        "query_string": query,
        "headers": [(b"host", origin.host), *head.headers],
        "state": service.state.copy(),
    }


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
