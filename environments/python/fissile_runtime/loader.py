"""Imports a function from its package, and explains what went wrong if that fails."""

from __future__ import annotations

import importlib
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, module_from_spec
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from .entry_point import EntryPoint, EntryPointError

NAMES_LISTED = 30
# The name that Fission gives the module of a single file.
SINGLE_FILE = "mod"
# The parent of a function's module when its own name is in use, as `json` is.
STAND_IN = "function_package"
RUNTIME_MODULES = sysconfig.get_path("purelib")


def add_to_path(folder: str) -> None:
    """The package's modules come before the runtime's, and can't replace the standard library."""
    if folder not in sys.path:
        sys.path.insert(sys.path.index(RUNTIME_MODULES) if RUNTIME_MODULES in sys.path else len(sys.path), folder)


def shown_path(package: str, encoded_file_name: str) -> str:
    """The path that tracebacks give for a package. A single file has the name that it had on its author's disk."""
    name = os.path.basename(unquote(encoded_file_name).replace("\0", ""))
    return os.path.join(os.path.dirname(package), name) if name and not os.path.isdir(package) else package


def load(entry_point: EntryPoint, shown: str) -> Callable[..., Any]:
    """Gives the handler or the application. `shown` is the package's `shown_path`."""
    root = entry_point.root
    module = _import_from(root, entry_point.module) if os.path.isdir(root) else _run_file(root, shown)
    for name in entry_point.names:
        found: object = getattr(module, name, None)
        if callable(found):
            return _call_factory(found, name) if entry_point.is_factory else found
    defined = (
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    )
    first, *others = entry_point.names
    nor = f", nor an application {' or '.join(map(repr, others))}" if others else ""
    raise EntryPointError(f"the module has no function {first!r}{nor}; it defines: {_listing(defined)}")


def describe(error: BaseException, shown: str) -> str:
    """The error as Python would print it, from the function's first frame on."""
    if isinstance(error, EntryPointError):
        text = str(error)
    else:
        frames = error.__traceback__
        while frames is not None and not frames.tb_frame.f_code.co_filename.startswith(shown):
            frames = frames.tb_next
        parts = traceback.format_exception(type(error), error, frames)
        text = "".join(part for part in parts if not part.startswith('  File "<frozen importlib'))
    root = shown if os.path.isdir(shown) else os.path.dirname(shown)
    return text.replace('File "' + os.path.join(root, ""), 'File "').rstrip()


def _call_factory(factory: Callable[[], object], name: str) -> Callable[..., Any]:
    made = factory()
    if not callable(made):
        raise EntryPointError(f"{name}() returned {type(made).__name__}, not an application")
    return made


def _run_file(path: str, shown: str) -> ModuleType:
    # Given bytes, Python itself deals with a byte-order mark, CRLF and a declared encoding.
    with open(path, "rb", buffering=0) as file:
        source = file.read()
    code = compile(source, shown, "exec", dont_inherit=True)
    if shown != path:
        # No file has that name, so tracebacks must find its lines here. An entry without a time is never dropped.
        lines = [f"{line}\n" for line in decode_source(source).split("\n")]
        linecache.cache[shown] = (len(source), None, lines, shown)
    module = sys.modules[SINGLE_FILE] = ModuleType(SINGLE_FILE)
    module.__file__ = path
    exec(code, vars(module))
    return module


def _import_from(folder: str, name: str) -> ModuleType:
    relative = os.path.join(folder, *name.split("."))
    spec = PathFinder.find_spec(name.partition(".")[0], [folder])
    if spec is None or ("." in name and not _has_module(relative)):
        found = _listing(_modules_in(folder))
        raise EntryPointError(f"the package has no module {name!r}; it holds: {found}")

    if spec.name in sys.modules:
        parent = ModuleSpec(STAND_IN, None, is_package=True)
        parent.submodule_search_locations = [folder]
        sys.modules[STAND_IN] = module_from_spec(parent)
        return importlib.import_module(f"{STAND_IN}.{name}")
    sys.modules[spec.name] = top = module_from_spec(spec)
    try:
        if spec.loader is not None:
            spec.loader.exec_module(top)
    except BaseException:
        sys.modules.pop(spec.name, None)
        raise
    return importlib.import_module(name)


def _has_module(path: str) -> bool:
    parent, name = os.path.split(path)
    return PathFinder.find_spec(name, [parent]) is not None


def _modules_in(folder: str) -> Iterable[str]:
    """The Python files of the top two levels, which shows a wrapping folder for what it is."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if parent == folder and name != "__MACOSX")
        for name in sorted(files):
            if name.endswith(".py") and not name.startswith("."):
                yield os.path.relpath(os.path.join(parent, name), folder)


def _listing(names: Iterable[str]) -> str:
    found = list(names)
    return ", ".join(found[:NAMES_LISTED] + ["..."] * (len(found) > NAMES_LISTED)) or "none"
