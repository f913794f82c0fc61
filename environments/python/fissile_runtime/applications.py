"""Prepares the process for an application's import, and tells an application from a handler after it."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

from . import loader, own_modules, own_versions
from .entry_point import EntryPoint, EntryPointError, interface_of


def prepare_imports(entry_point: EntryPoint) -> None:
    """Decides where modules come from. A template does this too, before it imports the dependencies."""
    package = entry_point.package
    folder = entry_point.folder
    if not os.path.isdir(package):
        return
    for root in (entry_point.root, folder, package):
        loader.add_to_path(root)
    own_modules.put_first(package)
    if entry_point.expects_application:
        # An installed project would find what is under `src`, wherever its entry point is.
        if os.path.isdir(source := os.path.join(folder, "src")):
            loader.add_to_path(source)
        own_versions.prefer(package)
        if folder != package:
            own_versions.prefer(folder)


def adjust_process(entry_point: EntryPoint) -> None:
    """Undoes what is there only for handlers."""
    logging.getLogger().setLevel(logging.WARNING)
    if os.path.isdir(entry_point.folder):
        os.chdir(entry_point.folder)


def interface(target: Callable[..., Any], entry_point: EntryPoint) -> str | None:
    """`wsgi` or `asgi`, or None for a handler."""
    is_expected = entry_point.expects_application
    if isinstance(target, FunctionType) and target.__code__.co_argcount < 2 and not is_expected:
        return None
    try:
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return None
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    required = [each.name for each in positional if each.default is each.empty]
    if is_expected and not required and any(each.kind is each.VAR_POSITIONAL for each in parameters):
        is_async = inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__)
        return "asgi" if is_async else "wsgi"
    return interface_of(required, is_expected=is_expected)


def check_versions(entry_point: EntryPoint, *, is_application: bool) -> None:
    """Refuses what was imported as the wrong kind, if that gave it the wrong versions of its modules."""
    package = entry_point.package
    module = entry_point.module
    if entry_point.folder != package:
        module = f"{os.path.relpath(entry_point.folder, package)}//{module}"
    name = entry_point.names[0] if len(entry_point.names) == 1 else "app"
    if not is_application and own_versions.are_in_use():
        raise EntryPointError(
            f"{name} is not a WSGI or ASGI application; if it is a handler, write the entry point as {module}.{name}"
        )
    if is_application and not entry_point.expects_application and (modules := own_versions.in_both(package)):
        raise EntryPointError(
            f"{name} is an application; write the entry point as {module}:{name}, "
            f"so that it gets the package's own {', '.join(modules)}"
        )
