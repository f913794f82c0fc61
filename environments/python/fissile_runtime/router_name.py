"""Sends connections for `router.fission` to the router of this machine, where no DNS knows that name.

The port changes too, so each library that keeps the port of the URL, or has its own resolver, needs a hook.
"""

from __future__ import annotations

import socket
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .import_hooks import after_each_import

NAMES = frozenset(["router.fission", "router.fission.svc", "router.fission.svc.cluster.local"])
HTTP_PORTS = (80, "80", b"80", "http")

_router = ("", 0)


def redirect_to(address: str) -> None:
    global _router
    host, _, port = address.rpartition(":")
    _router = (host.strip("[]"), int(port))

    _redirect_function(socket, "getaddrinfo")
    _redirect_connect(socket.socket, "connect")
    _redirect_connect(socket.socket, "connect_ex")
    after_each_import("gevent.socket", lambda module: _redirect_function(module, "getaddrinfo"))
    after_each_import("anyio", _adjust_anyio)
    after_each_import("uvloop", _adjust_uvloop)
    after_each_import("aiohttp.resolver", lambda module: _redirect_method(module.AsyncResolver, "resolve"))


def _destination(host: Any, port: Any) -> tuple[Any, Any]:
    name = host.decode("latin-1") if isinstance(host, bytes) else host
    if port in HTTP_PORTS and isinstance(name, str) and name.lower().removesuffix(".") in NAMES:
        return _router
    return host, port


def _redirect_function(module: ModuleType, name: str) -> None:
    original = getattr(module, name)

    def redirected(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*_destination(host, port), *args, **kwargs)

    setattr(module, name, redirected)


def _redirect_connect(owner: type, name: str) -> None:
    original = getattr(owner, name)

    def redirected(self: socket.socket, address: Any) -> Any:
        if isinstance(address, tuple) and len(address) >= 2:
            address = (*_destination(*address[:2]), *address[2:])
        return original(self, address)

    setattr(owner, name, redirected)


def _redirect_method(owner: type, name: str) -> None:
    original = getattr(owner, name)

    async def redirected(self: object, host: Any, port: Any = 0, *args: Any, **kwargs: Any) -> Any:
        return await original(self, *_destination(host, port), *args, **kwargs)

    setattr(owner, name, redirected)


def _adjust_anyio(anyio: Any) -> None:
    original = anyio.connect_tcp

    async def connect_tcp(remote_host: Any, remote_port: Any, **kwargs: Any) -> Any:
        return await original(*_destination(remote_host, remote_port), **kwargs)

    anyio.connect_tcp = connect_tcp


def _adjust_uvloop(uvloop: Any) -> None:
    _redirect_method(uvloop.Loop, "getaddrinfo")
    original = uvloop.Loop.create_connection

    async def create_connection(
        self: object, protocol_factory: Callable[[], object], host: Any = None, port: Any = None, **kwargs: Any
    ) -> Any:
        return await original(self, protocol_factory, *_destination(host, port), **kwargs)

    uvloop.Loop.create_connection = create_connection
