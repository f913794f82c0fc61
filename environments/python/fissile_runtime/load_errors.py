"""Says what a package or a module has, when it lacks what the entry point names."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from types import FunctionType, ModuleType

from .entry_point import EntryPoint, EntryPointError
from .own_modules import Package

NAMES_LISTED = 30


def missing_module(entry_point: EntryPoint) -> EntryPointError:
    package = Package(entry_point.package)
    root = entry_point.root
    own = (os.path.relpath(file, root) for file in _python_files(root) if package.owns_file(file))
    where = "" if root == package.path else f" in {os.path.relpath(root, package.path)}"
    holder = "that folder" if where else "it"
    return EntryPointError(f"the package has no module {entry_point.module!r}{where}; {holder} holds: {_listing(own)}")


def missing_name(entry_point: EntryPoint, module: ModuleType) -> EntryPointError:
    first, *others = entry_point.names
    applications = [name for name, value in vars(module).items() if _is_application(value)]
    if applications and entry_point.expects_application and entry_point.factory_arguments is None:
        text = f"the module has no application {first!r}; its applications are: {_listing(applications)}"
    else:
        defined = (
            name
            for name, value in vars(module).items()
            if name in applications or (callable(value) and getattr(value, "__module__", None) == module.__name__)
        )
        nor = f", nor an application {' or '.join(map(repr, others))}" if others else ""
        text = f"the module has no function {first!r}{nor}; it defines: {_listing(defined)}"
    return EntryPointError(text + _note_on_hidden_file(entry_point, module))


def _note_on_hidden_file(entry_point: EntryPoint, module: ModuleType) -> str:
    folder, name = os.path.split(vars(module).get("__file__") or "")
    if name != "__init__.py" or not os.path.isfile(f"{folder}.py"):
        return ""
    stem = os.path.relpath(folder, entry_point.package)
    return (
        f"\nPython imported {stem}/__init__.py and not {stem}.py, since a folder comes before a file of its name. "
        f"If you meant {stem}.py, rename it."
    )


def _is_application(value: object) -> bool:
    """It goes by the names of the parameters, since a view may have two or three as well."""
    # The call is looked up on the class, since a proxy such as Flask's `request` raises when it is touched.
    call = value if type(value) is FunctionType else inspect.getattr_static(type(value), "__call__", None)
    if not isinstance(call, FunctionType):
        return False
    parameters = inspect.signature(call).parameters
    return "start_response" in parameters or {"receive", "send"} <= set(parameters)


def _python_files(folder: str) -> Iterable[str]:
    """Those of the top two levels, which shows a wrapping folder for what it is."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if parent == folder and name != "__MACOSX")
        for name in sorted(files):
            if name.endswith(".py") and not name.startswith("."):
                yield os.path.join(parent, name)


def _listing(names: Iterable[str]) -> str:
    found = list(names)
    return ", ".join(found[:NAMES_LISTED] + ["..."] * (len(found) > NAMES_LISTED)) or "none"
