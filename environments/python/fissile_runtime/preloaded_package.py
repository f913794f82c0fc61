"""Tells whether a template's imports, made from one package, are right for a later one of the same function.

They are if the later package would make the same imports, from the same files. So an edit of the function's
own code usually keeps its template.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
from collections.abc import Iterable

from . import leading_imports
from .entry_point import EntryPointError, resolve
from .own_modules import Package

BYTECODE_FOLDER = "__pycache__"


class PreloadedPackage:
    def __init__(self, path: str, entry_point: str, files_used: Iterable[str]) -> None:
        """`files_used` are all the paths that the imports have read or looked for."""
        self._path = path
        self._entry_point = entry_point
        inside = os.path.join(path, "")
        self._files = sorted({file for file in files_used if file.startswith(inside) and BYTECODE_FOLDER not in file})
        self._facts = self._gather_facts()

    def difference(self) -> str:
        """How the package that is now at the same path differs in what matters, if it does."""
        # The import system remembers what the earlier package's folders held.
        importlib.invalidate_caches()
        try:
            facts = self._gather_facts()
        except (SyntaxError, ValueError, ImportError, EntryPointError) as error:
            return f"its imports can't be found: {type(error).__name__}"
        changed = (name for name, fact in self._facts.items() if facts.get(name) != fact)
        return next((f"a change to {name}" for name in changed), "")

    def _gather_facts(self) -> dict[str, object]:
        entry_point = resolve(self._path, self._entry_point)
        # A new module or distribution could take the place of one that was imported, or of one that was missing.
        names = _listing(self._path)
        roots = (names, _listing(entry_point.folder), _listing(entry_point.root))
        facts: dict[str, object] = {
            "the entry point": entry_point,
            "the names at the top of the package": roots,
            "the leading imports": leading_imports.find(Package(self._path), entry_point),
        }
        # A record has the hashes of a distribution's files, of which the imports have read only some.
        records = [os.path.join(self._path, name, "RECORD") for name in names if name.endswith(".dist-info")]
        for file in records + self._files:
            facts[os.path.relpath(file, self._path)] = _content(file)
        return facts


def _listing(folder: str) -> list[str]:
    """It is empty for a file."""
    return sorted(set(os.listdir(folder)) - {BYTECODE_FOLDER}) if os.path.isdir(folder) else []


def _content(path: str) -> object:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return hashlib.sha256(file.read()).digest()
    return _listing(path) if os.path.exists(path) else None
