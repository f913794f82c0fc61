"""Modules whose import makes a framework do what it would put off until an application is defined or called.

A template imports them, so that its instances needn't do that work. They see nothing of the function's own code.
"""

from __future__ import annotations

import sys

# The module to import, once each of these has been.
_WARMED_BY = {
    "starlette": f"{__name__}.starlette",
    "fastapi": f"{__name__}.fastapi",
    "django.core.handlers.base": f"{__name__}.django",
    "django.core.handlers.asgi": "fissile_runtime.asgi.server",
}
MODULES = frozenset(_WARMED_BY.values())


def modules_due() -> list[str]:
    return [module for framework, module in _WARMED_BY.items() if framework in sys.modules]
