"""Tells a function's own modules from those that pip has installed beside them, and lets its own come first."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib import machinery
from types import ModuleType


class Package:
    def __init__(self, path: str) -> None:
        # It is slow to import, and most loads never get here.
        from importlib.metadata import distributions

        self.path = path
        self._installed: set[str] = set()
        for distribution in distributions(path=[path] if os.path.isdir(path) else []):
            # `pip install .` installs the function's own code, and records the folder that it came from.
            if '"dir_info"' not in (distribution.read_text("direct_url.json") or ""):
                records = (distribution.read_text("RECORD") or "").splitlines()
                # A script is recorded as `../../bin/name`, though it ends up in the package's `bin`.
                self._installed.update(record.partition(",")[0].removeprefix("../../") for record in records)
        self._installed_folders = {file.partition("/")[0] for file in self._installed}

    def owns_file(self, file: str) -> bool:
        relative = file.removeprefix(os.path.join(self.path, ""))
        return relative != file and relative not in self._installed

    def owns_module(self, name: str) -> bool:
        top = name.partition(".")[0]
        spec = importlib.util.find_spec(top)
        if spec is None:
            return False
        if spec.origin is not None:
            return self.owns_file(spec.origin)
        folders = spec.submodule_search_locations or []
        return top not in self._installed_folders and any(map(self.owns_file, folders))


def source_file(root: str, module: str) -> str:
    """The source that an import of `module` from the folder `root` runs. It is empty if there is none."""
    stem = os.path.join(root, *module.split("."))
    file = f"{stem}.py"
    initializer = os.path.join(stem, "__init__.py")
    if os.path.isfile(initializer) and not _is_hidden_by_dependency(file, initializer, root):
        return initializer
    return file if os.path.isfile(file) else ""


def put_first(package: str) -> None:
    """Lets `name.py` win over an installed `name/`, as it would if the dependencies had a folder of their own."""
    if not isinstance(sys.path_importer_cache.get(package), _Finder):
        sys.path_importer_cache[package] = _Finder(
            package,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )


class _Finder(machinery.FileFinder):
    """Within one folder, Python's own finder prefers a package or a compiled module to a source file."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None or spec.origin is None:
            return spec
        file = os.path.join(self.path, f"{fullname.rpartition('.')[2]}.py")
        if _is_hidden_by_dependency(file, spec.origin, self.path):
            return importlib.util.spec_from_file_location(fullname, file)
        return spec


def _is_hidden_by_dependency(file: str, preferred: str, folder: str) -> bool:
    """Whether `file` is the function's own, and Python would import the installed file `preferred` in its place."""
    if file == preferred or not os.path.isfile(file):
        return False
    package = Package(folder)
    return package.owns_file(file) and not package.owns_file(preferred)
