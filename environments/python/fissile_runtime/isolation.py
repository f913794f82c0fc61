"""Keeps apart the modules of functions that share a host, since most have a `main` or a `utils`.

A function's modules are in `sys.modules`, and its folder is on `sys.path`, only while it is being
loaded or is running an `import` statement. One lock covers those times.
"""

from __future__ import annotations

import builtins
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from .loader import SINGLE_FILE, STAND_IN

# The global by which a function's module knows its scope.
MARK = "__fissile_scope__"

_lock = threading.RLock()


class Scope:
    def __init__(self, package: str) -> None:
        self._package = package
        self._modules: dict[str, ModuleType] = {}
        self._before: set[str] = set()
        self._path: list[str] = []
        self._depth = 0

    def __enter__(self) -> None:
        _lock.acquire()
        self._depth += 1
        if self._depth == 1:
            self._before = set(sys.modules).difference(self._modules)
            sys.modules.update(self._modules)
            if self._path:
                sys.path[:], self._path = self._path, sys.path[:]
            else:
                self._path = sys.path[:]

    def __exit__(self, *_: object) -> None:
        try:
            self._depth -= 1
            if self._depth == 0:
                self._withdraw()
        finally:
            _lock.release()

    def _withdraw(self) -> None:
        added = {name: sys.modules.get(name) for name in set(sys.modules) - self._before}
        self._modules = {name: module for name, module in added.items() if module and self._owns(name, module)}
        for name, module in self._modules.items():
            del sys.modules[name]
            vars(module)[MARK] = self
        sys.path[:], self._path = self._path, sys.path[:]

    def _owns(self, name: str, module: ModuleType) -> bool:
        if name in self._modules or name in (SINGLE_FILE, STAND_IN):
            return True
        attributes = getattr(module, "__dict__", {})
        place = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), "")
        return str(place).startswith(os.path.join(self._package, ""))


def enable() -> None:
    plain_import = builtins.__import__

    def scoped_import(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        scope = globals.get(MARK) if globals else None
        if scope is None:
            return plain_import(name, globals, locals, fromlist, level)
        with scope:
            return plain_import(name, globals, locals, fromlist, level)

    builtins.__import__ = scoped_import
