"""Works out what an entry point names, from its text and the package's source. It runs none of the package.

An application is imported in another way than a handler is, so its kind must be known before the import.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from .own_modules import source_file

# With no entry point, the first of these modules is taken, and the first of these names in it.
DEFAULT_MODULES = ("main", "app", "application", "wsgi", "asgi")
DEFAULT_NAMES = ("main", "app", "application")
APPLICATION_CLASSES = ("Flask", "FastAPI", "Starlette", "Quart")
# As in `create_app` and `get_wsgi_application`.
FACTORY_ENDINGS = ("_app", "_application")


class EntryPointError(Exception):
    """The package doesn't have what the entry point names, or that can't be served."""


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]


class EntryPoint(NamedTuple):
    package: str
    # The folder before `//`, or else the package. An application works in it.
    folder: str
    # Where the module is imported from: that folder, or its `src`. For a single file, that file.
    root: str
    module: str
    # The first of these that the module has is meant.
    names: tuple[str, ...]
    # None unless the name is that of a factory.
    factory_arguments: Arguments | None
    # Whether it looks like an application. Only the import can tell for sure.
    expects_application: bool


def resolve(package: str, text: str) -> EntryPoint:
    """`text` is `[folder//][module(.|:)][name[(arguments)]]`."""
    folder_name, target = _split_folder(text.strip())
    target, parenthesis, call = target.partition("(")
    arguments = _parse_arguments(parenthesis + call, text) if parenthesis else None
    module, colon, name = target.rstrip().rpartition(":")
    if not colon:
        module, _, name = name.rpartition(".")

    if os.path.isdir(package):
        folder = _find_folder(package, folder_name)
        module = module.removeprefix("./").replace("/", ".")
        if colon:
            module = module.removesuffix(".py")
        candidates = (module,) if module else DEFAULT_MODULES[: 1 if name else None]
        root, module, file = _find_module(folder, candidates)
    else:
        folder = root = file = package

    # `app/main.py` is the name of a file, unless that has a function `py`.
    is_file_name = name == "py" and not colon and arguments is None and not _binds(file, name)
    names = (name,) if name and not is_file_name else DEFAULT_NAMES
    expects_application = arguments is not None or _looks_like_application(file, names, has_colon=bool(colon))
    return EntryPoint(package, folder, root, module, names, arguments, expects_application)


def _split_folder(text: str) -> tuple[str, str]:
    folder, separator, rest = text.partition("//")
    # A factory's argument may be a URL.
    is_in_arguments = folder.count("(") > folder.count(")")
    return (folder, rest) if separator and not is_in_arguments else ("", text)


def _find_folder(package: str, name: str) -> str:
    name = os.path.normpath(name)
    if name == os.curdir:
        return package
    if os.path.isabs(name) or name.split(os.sep)[0] == os.pardir:
        raise EntryPointError(f"the entry point's folder {name!r} is not inside the package")
    folder = os.path.join(package, name)
    if not os.path.isdir(folder):
        raise EntryPointError(f"the package has no folder {name!r}")
    return folder


def _parse_arguments(parenthesized: str, text: str) -> Arguments:
    try:
        call = ast.parse(f"factory{parenthesized}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords if keyword.arg}
            # Fewer names mean that one is repeated, or that there is a `**`.
            if len(named) == len(call.keywords):
                return Arguments([ast.literal_eval(argument) for argument in call.args], named)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise EntryPointError(
        f"the arguments in the entry point {text!r} must be literal values, as in create_app('prod', debug=False)"
    )


def _find_module(folder: str, modules: tuple[str, ...]) -> tuple[str, str, str]:
    """The root, name and source file of the first module that exists. The file is empty if none has source."""
    for module in modules:
        for root in (folder, os.path.join(folder, "src")):
            if file := source_file(root, module):
                return root, module, file
        if os.path.isfile(os.path.join(folder, f"{module}.pyc")):
            return folder, module, ""
    return folder, modules[0], ""


def _binds(file: str, name: str) -> bool:
    try:
        with open(file, "rb", buffering=0) as stream:
            return name in dict(_bindings(ast.parse(stream.read()).body))
    except (OSError, SyntaxError, ValueError):
        return True  # The name is taken as it was written, and the import will report any fault.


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
        # A decorator may supply a handler's arguments.
        return "asgi" if is_expected or parameters[0] == "scope" or parameters[2] == "send" else None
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
