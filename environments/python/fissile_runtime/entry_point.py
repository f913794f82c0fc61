"""Works out what an entry point names, from its text and the package's source. It runs none of the package.

An application is imported in another way than a handler is, so its kind must be known before the import.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import NamedTuple

# With no entry point, the first of these modules is taken, and the first of these names in it.
DEFAULT_MODULES = ("main", "app", "application", "wsgi", "asgi")
DEFAULT_NAMES = ("main", "app", "application")
APPLICATION_CLASSES = ("Flask", "FastAPI", "Starlette", "Quart")
# As in `create_app` and `get_wsgi_application`.
FACTORY_ENDINGS = ("_app", "_application")


class EntryPointError(Exception):
    """The package doesn't have what the entry point names, or that can't be served."""


class EntryPoint(NamedTuple):
    # The folder that the module is imported from: the package, or its `src`. For a single file, that file.
    root: str
    module: str
    # The first of these that the module has is meant.
    names: tuple[str, ...]
    is_factory: bool
    # Whether it looks like an application. Only the import can tell for sure.
    expects_application: bool


def resolve(package: str, text: str) -> EntryPoint:
    module, colon, name = text.strip().rpartition(":")
    if not colon:
        module, _, name = name.rpartition(".")
    is_factory = name.endswith("()")
    name = name.removesuffix("()")
    if "(" in text and not is_factory:
        raise EntryPointError(f"the entry point {text!r} has arguments, but a factory must take none")
    names = (name,) if name else DEFAULT_NAMES

    if os.path.isdir(package):
        module = module.replace("/", ".")
        if colon:
            module = module.removesuffix(".py")
        candidates = (module,) if module else DEFAULT_MODULES[: 1 if name else None]
        root, module, file = _find_module(package, candidates)
    else:
        root = file = package
    expects_application = is_factory or _looks_like_application(file, names, has_colon=bool(colon))
    return EntryPoint(root, module, names, is_factory, expects_application)


def _find_module(package: str, modules: tuple[str, ...]) -> tuple[str, str, str]:
    """The root, name and source file of the first module that exists. The file is empty if none has source."""
    for module in modules:
        for root in (package, os.path.join(package, "src")):
            stem = os.path.join(root, *module.split("."))
            for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if os.path.isfile(file):
                    return root, module, file
        if os.path.isfile(os.path.join(package, f"{module}.pyc")):
            return package, module, ""
    return package, modules[0], ""


def _looks_like_application(file: str, names: tuple[str, ...], *, has_colon: bool) -> bool:
    try:
        with open(file, "rb", buffering=0) as stream:
            source = stream.read()
        # The usual handler is recognised without the cost of parsing.
        if f"\ndef {names[0]}():".encode() in b"\n" + source:
            return False
        bindings = dict(_bindings(ast.parse(source).body))
    except (OSError, SyntaxError, ValueError):
        return has_colon  # The import will report it.

    name = next((name for name in names if name in bindings), None)
    if name is None:
        return has_colon
    # No handler was ever named in either of these ways.
    is_named_as_application = has_colon or (name != names[0] and "*" not in bindings)
    node = bindings[name]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        parameters = [argument.arg for argument in node.args.posonlyargs + node.args.args]
        required = parameters[: len(parameters) - len(node.args.defaults)]
        return interface_of(required, is_expected=is_named_as_application) is not None
    if isinstance(node, ast.Call):
        called = ast.unparse(node.func).rpartition(".")[2]
        if called in APPLICATION_CLASSES or (called.endswith(FACTORY_ENDINGS) and name in ("app", "application")):
            return True
    return is_named_as_application


def interface_of(parameters: list[str], *, is_expected: bool) -> str | None:
    """`wsgi` or `asgi`, by a callable's required parameters, or None for a handler."""
    if len(parameters) == 3:
        return "asgi"
    if len(parameters) != 2:
        return None
    # A WebSocket handler takes two arguments as well.
    first, second = parameters
    if first == "environ" or second == "start_response" or (is_expected and second != "clients"):
        return "wsgi"
    return None


def _bindings(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.AST]]:
    """The names that a module's top level binds, each with its definition or value."""
    for statement in statements:
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield statement.name, statement
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            yield from ((alias.asname or alias.name, statement) for alias in statement.names)
        elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            yield from ((target.id, statement.value) for target in targets if isinstance(target, ast.Name))
        elif isinstance(statement, (ast.If, ast.Try)):
            yield from _bindings(statement.body + statement.orelse)
