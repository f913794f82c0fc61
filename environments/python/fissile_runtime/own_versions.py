"""Lets an application use its package's versions of the modules that the runtime has imported already.

The runtime's code keeps the objects that it has. Only `sys.modules` forgets them, so the next import searches
the package first.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

from . import warm
from .loader import RUNTIME_MODULES

# Kept, since the runtime's code still uses them.
_forgotten: list[ModuleType] = []


def in_both(package: str) -> list[str]:
    """The top-level modules that are imported from the runtime's dependencies, and that the package has too."""
    if not os.path.isdir(package):
        return []
    names = {entry.removesuffix(".py") for entry in os.listdir(package)}
    return sorted(name for name in names if _is_runtimes(sys.modules.get(name)) and _is_module(package, name))


def prefer(package: str) -> None:
    replaced = in_both(package)
    if not replaced:
        return
    imported = {name: module for name, module in sys.modules.items() if _is_runtimes(module)}
    # The others go too, since they refer to the replaced ones. But a compiled file can be loaded only once.
    compiled = {_top(name) for name, module in imported.items() if _file(module).endswith(tuple(EXTENSION_SUFFIXES))}
    kept = compiled.difference(replaced)
    if "sentry_sdk" in imported:
        # Its hooks in the standard library stay, and would report each error a second time.
        imported["sentry_sdk"].get_global_scope().set_client(None)
    dropped = {_top(name) for name in imported} - kept
    for name in list(sys.modules):
        # A warm-up that has run on the runtime's framework must be able to run again on the package's.
        if _top(name) in dropped or name in warm.MODULES_WITH_FRAMEWORKS:
            _forgotten.append(sys.modules.pop(name))


def are_in_use() -> bool:
    """If so, this process can't serve a handler, whose `request` must be that of the runtime's framework."""
    return bool(_forgotten)


def _is_module(package: str, name: str) -> bool:
    stem = os.path.join(package, name)
    return os.path.isfile(f"{stem}.py") or os.path.isfile(os.path.join(stem, "__init__.py"))


def _is_runtimes(module: ModuleType | None) -> bool:
    return _file(module).startswith(RUNTIME_MODULES)


def _file(module: ModuleType | None) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__"))


def _top(name: str) -> str:
    return name.partition(".")[0]
