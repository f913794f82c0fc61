"""Adjusts a module once something imports it, so that functions which don't use it pay nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

Hook = Callable[[ModuleType], None]

_hooks: dict[str, list[Hook]] = {}
_lasting_hooks: dict[str, list[Hook]] = {}


def after_import(name: str, hook: Hook) -> None:
    """Calls `hook` with the module of that name: now if it is imported already, else when it is."""
    if name in sys.modules:
        hook(sys.modules[name])
    else:
        _hooks.setdefault(name, []).append(hook)


def after_each_import(name: str, hook: Hook) -> None:
    """Like `after_import`, but also for each further copy of the module, such as a package's own."""
    _lasting_hooks.setdefault(name, []).append(hook)
    if name in sys.modules:
        hook(sys.modules[name])


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _hooks or name in _lasting_hooks else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_with_hooks(module: ModuleType) -> None:
            execute(module)
            for hook in _hooks.pop(name, []) + _lasting_hooks.get(name, []):
                hook(module)

        # Each module that is found in a folder has a loader of its own.
        spec.loader.exec_module = execute_with_hooks  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
