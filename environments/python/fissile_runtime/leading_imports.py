"""Finds the dependencies that a function imports before it does anything else, without running it.

Only those can be imported ahead with the same result. Code that comes before an import may set a
variable that the dependency reads, patch the standard library or change `sys.path`, so the search
ends at the first statement that could have such an effect.
"""

from __future__ import annotations

import ast
import importlib.util
import os
from typing import NamedTuple

from .entry_point import EntryPoint
from .own_modules import Package, source_file

# Calls that change nothing, and that often stand among a module's imports.
HARMLESS_CALLS = ("logging.getLogger", "os.getenv", "os.environ.get", "os.path.", "re.compile")
NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")


class Import(NamedTuple):
    module: str
    names: tuple[str, ...] = ()


def find(package: Package, entry_point: EntryPoint) -> list[Import]:
    """The package must be on `sys.path`."""
    search = _Search(package, entry_point)
    try:
        if os.path.isdir(package.path):
            search.follow_module(entry_point.module)
        else:
            search.follow_file(package.path, "")
    except _PossibleEffect:
        pass
    return search.found


class _PossibleEffect(Exception):
    """The function's own code has done something that later imports might depend on."""


class _Search:
    def __init__(self, package: Package, entry_point: EntryPoint) -> None:
        # In the order of `sys.path`.
        self._roots = (entry_point.root, entry_point.folder, package.path)
        self.found: list[Import] = []
        self._package = package
        self._seen: set[str] = set()

    def follow_module(self, name: str) -> None:
        """Goes through one of the function's own modules, after its parents, as an import would."""
        parent = name.rpartition(".")[0]
        if parent:
            self.follow_module(parent)
        if name in self._seen:
            return
        self._seen.add(name)
        root = self._root_of(name)
        if file := source_file(root, name):
            self.follow_file(file, name if os.path.basename(file) == "__init__.py" else parent)
        elif not os.path.isdir(os.path.join(root, *name.split("."))):
            raise _PossibleEffect  # It is compiled, or missing.

    def _root_of(self, module: str) -> str:
        top = module.partition(".")[0]
        return next((root for root in self._roots if source_file(root, top)), self._roots[0])

    def follow_file(self, path: str, parent: str) -> None:
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        self._follow_block(tree.body, parent)

    def _follow_block(self, statements: list[ast.stmt], parent: str) -> None:
        for statement in statements:
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    self._follow_import(Import(alias.name))
            elif isinstance(statement, ast.ImportFrom):
                module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), parent)
                self._follow_import(Import(module, tuple(alias.name for alias in statement.names)))
            elif isinstance(statement, ast.Try):
                # If one of its imports fails, the trial stops there, so the handlers need no look.
                self._follow_block(statement.body + statement.orelse + statement.finalbody, parent)
            elif isinstance(statement, ast.If) and ast.unparse(statement.test) in NEVER_TRUE:
                self._follow_block(statement.orelse, parent)
            elif _may_have_effect(statement):
                raise _PossibleEffect

    def _follow_import(self, wanted: Import) -> None:
        if wanted.module not in self._seen and not self._package.owns_module(wanted.module):
            self.found.append(wanted)
            return
        self.follow_module(wanted.module)
        for name in wanted.names:
            stem = os.path.join(self._root_of(wanted.module), *wanted.module.split("."), name)
            if os.path.isdir(stem) or os.path.isfile(f"{stem}.py"):
                self.follow_module(f"{wanted.module}.{name}")


def _may_have_effect(node: ast.AST) -> bool:
    if isinstance(node, (ast.Import, ast.ImportFrom, ast.Raise, ast.AugAssign, ast.With)):
        return True
    if isinstance(node, ast.Call) and not ast.unparse(node.func).startswith(HARMLESS_CALLS):
        return True
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return True
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) and node.decorator_list:
        return True
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        return _may_have_effect(node.args)  # Its body runs only when it is called.
    return any(map(_may_have_effect, ast.iter_child_nodes(node)))
