"""What the platform offers a function. It needs only the standard library.

Each part is imported at its first use, so that a function's start pays only for what it uses.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__all__ = [
    "Error",
    "Response",
    "VersionConflict",
    "call",
    "call_async",
    "cancel",
    "cancel_async",
    "enqueue",
    "enqueue_async",
    "publish",
    "publish_async",
    "result",
    "result_async",
    "state",
    "status",
    "status_async",
    "workflows",
]

if TYPE_CHECKING:
    from . import state, workflows
    from ._call import Response, call, call_async
    from ._errors import Error, VersionConflict
    from ._work import (
        cancel,
        cancel_async,
        enqueue,
        enqueue_async,
        publish,
        publish_async,
        result,
        result_async,
        status,
        status_async,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'fissile' has no attribute {name!r}")
        if name in ("state", "workflows"):
            return importlib.import_module(f".{name}", __name__)
        if name in ("Error", "VersionConflict"):
            part = "._errors"
        elif name in ("Response", "call", "call_async"):
            part = "._call"
        else:
            part = "._work"
        globals()[name] = getattr(importlib.import_module(part, __name__), name)
        return globals()[name]
