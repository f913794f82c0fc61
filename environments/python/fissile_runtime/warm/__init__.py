"""Modules whose import makes a framework do what it would put off until an application is defined or called.

A template imports them, so that its instances needn't do that work. They see nothing of the function's own code.
"""

from __future__ import annotations

import sys

_ASGI_SERVER = "fissile_runtime.asgi.server"
# The module to import, once each of these has been.
_WARMED_BY = {
    "starlette": f"{__name__}.starlette",
    "fastapi": f"{__name__}.fastapi",
    "django.core.handlers.base": f"{__name__}.django",
    "django.core.handlers.asgi": _ASGI_SERVER,
    "falcon.asgi": _ASGI_SERVER,
    "litestar": _ASGI_SERVER,
    "quart": _ASGI_SERVER,
}
MODULES = frozenset(_WARMED_BY.values())
MODULES_WITH_FRAMEWORKS = MODULES - {_ASGI_SERVER}


def modules_due() -> list[str]:
    due = (module for framework, module in _WARMED_BY.items() if framework in sys.modules)
    return list(dict.fromkeys(due))
