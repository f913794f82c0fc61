"""Reads what the router says about the original request, for applications of either interface."""

from __future__ import annotations

import re
from urllib.parse import unquote

_FORWARDED_HOST = re.compile(r'(?:^|[;,])\s*host="?([^";,]+)', re.IGNORECASE)


def host(x_forwarded_host: str, forwarded: str) -> str:
    """The host that the caller asked for, or nothing if the router didn't say."""
    if x_forwarded_host:
        return x_forwarded_host.partition(",")[0].strip()
    found = _FORWARDED_HOST.search(forwarded)
    return found[1].strip() if found else ""


def is_secure(x_forwarded_proto: str) -> bool:
    return x_forwarded_proto.lower().startswith(("https", "wss"))


def name_and_port(host: str, *, secure: bool) -> tuple[str, int]:
    name, colon, port = host.rpartition(":")
    if colon and port.isdecimal() and len(port) <= 5:
        return name, int(port)
    return host, 443 if secure else 80


def client(x_forwarded_for: str) -> str:
    """The caller's address.

    There are several only behind a trusted proxy. The last is then the proxy's, and the one before it is the peer
    that the proxy saw. Any earlier one may have been made up by that peer.
    """
    if "," not in x_forwarded_for:
        return x_forwarded_for
    return x_forwarded_for.rsplit(",", 2)[-2].strip()


def location_under(mount: str, location: str) -> str:
    """Puts the mount point before a redirect to a path from the root, unless it is there already."""
    if not location.startswith("/") or location.startswith(("//", "/\\")):
        return location
    path = unquote(re.split("[?#]", location, maxsplit=1)[0])
    is_under_mount = f"{path}/".startswith(f"{unquote(mount)}/")
    return location if is_under_mount else mount + location
