"""The request that the running thread or task serves, for the module `fissile`."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

# A WSGI environment or an ASGI scope.
current: ContextVar[dict[str, Any] | None] = ContextVar("fissile_request", default=None)


def header(name: str) -> str | None:
    """A header of the current request, by its name in lower case."""
    request = current.get()
    if request is None:
        return None
    if "wsgi.version" in request:
        return request.get("HTTP_" + name.upper().replace("-", "_"))
    values = [value.decode("latin-1") for key, value in request["headers"] if key == name.encode()]
    return ", ".join(values) or None
