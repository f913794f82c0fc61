"""Imports a function from its package, and explains what went wrong if that fails."""

from __future__ import annotations

import importlib
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, module_from_spec
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from . import load_errors
from .entry_point import Arguments, EntryPoint, EntryPointError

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
    module = _import_module(entry_point) if os.path.isdir(root) else _run_file(root, shown)
    for name in entry_point.names:
        found: object = getattr(module, name, None)
        if callable(found):
            arguments = entry_point.factory_arguments
            return found if arguments is None else _call_factory(found, name, arguments)
    raise load_errors.missing_name(entry_point, module)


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


def _call_factory(factory: Callable[..., object], name: str, arguments: Arguments) -> Callable[..., Any]:
    made = factory(*arguments.positional, **arguments.named)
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


def _import_module(entry_point: EntryPoint) -> ModuleType:
    folder = entry_point.root
    name = entry_point.module
    relative = os.path.join(folder, *name.split("."))
    spec = PathFinder.find_spec(name.partition(".")[0], [folder])
    if spec is None or ("." in name and not _has_module(relative)):
        raise load_errors.missing_module(entry_point)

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
