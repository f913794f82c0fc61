"""Imports a function's slow dependencies once, in the process that its instances are forked from.

What a dependency sets up at import is then shared by all of them. So the imports are first tried in a
child that watches for anything that must not be shared, and only those before the first hazard are made.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import random
import signal
import ssl
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from . import applications, forking, leading_imports, warm
from .entry_point import resolve
from .leading_imports import Import
from .own_modules import Package
from .preloaded_package import PreloadedPackage

# Imports that take less CPU than this aren't worth the memory of a template.
WORTHWHILE_SECONDS = 0.025
TRIAL_SECONDS = 30
# These patch the standard library as they load, or can't be used in a fork.
NEVER_PRELOADED = frozenset(["eventlet", "gevent", "grpc"])
# Each fork reseeds this one.
RESEEDED = "numpy.random"
STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
CONNECTIONS_AND_CHILDREN = frozenset(["socket.connect", "socket.sendto", "subprocess.Popen", "os.system"])


class TrialResult(NamedTuple):
    imports: list[Import]
    # The CPU that they took.
    seconds: float
    # Why there aren't more of them.
    hazard: str
    # What they read or looked for.
    files: list[str]


def preload(path: str, entry_point: str) -> tuple[PreloadedPackage | None, str]:
    """Gives None if it imported nothing, and says in words what it imported and why."""
    trial = _try_in_child(path, entry_point)
    if trial.seconds < WORTHWHILE_SECONDS:
        return None, trial.hazard or "the function imports nothing slow before its own code runs"
    applications.prepare_imports(resolve(path, entry_point))
    for module, names in trial.imports:
        __import__(module, fromlist=names)
    package = PreloadedPackage(path, entry_point, [*trial.files, *_module_files()])
    gc.collect()
    gc.freeze()
    modules = ", ".join(dict.fromkeys(module for module, _ in trial.imports if module not in warm.MODULES))
    return package, "; ".join(filter(None, [f"imported {modules}", trial.hazard]))


def _try_in_child(path: str, entry_point: str) -> TrialResult:
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(TRIAL_SECONDS)
            os.write(writer, json.dumps(_try(path, entry_point)).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        line = pipe.readline()
    os.waitpid(pid, 0)
    return TrialResult(*json.loads(line)) if line else TrialResult([], 0, "trying the function's imports failed", [])


def _try(path: str, entry_text: str) -> TrialResult:
    entry_point = resolve(path, entry_text)
    applications.prepare_imports(entry_point)
    package = Package(path)
    candidates = leading_imports.find(package, entry_point)
    monitor = _HazardMonitor(package)
    seconds = 0.0
    for count, (module, names) in enumerate(candidates):
        began = time.process_time()
        try:
            __import__(module, fromlist=names)
            took = time.process_time() - began
            hazard = monitor.hazard()
        except BaseException as error:
            hazard = f"raises {type(error).__name__}"
        if hazard:
            return TrialResult(candidates[:count], seconds, f"importing {module} {hazard}", list(monitor.paths))
        seconds += took
        if entry_point.expects_application:
            # A framework is warmed up straight after its import, so that a later hazard doesn't prevent that.
            due = [Import(name) for name in warm.modules_due() if Import(name) not in candidates]
            candidates[count + 1 : count + 1] = due
    return TrialResult(candidates, seconds, "", list(monitor.paths))


class _HazardMonitor:
    """Notices what imports do that instances must not share. It can't be removed from its process."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._seen = ""
        self.paths: set[str] = set()
        self._descriptors = _open_descriptors()
        self._shared_memory = _shared_memory()
        self._folder = os.getcwd()
        self._random_state = random.getstate()
        secrets = os.environ.get("FISSION_SECRETS_DIR", "/secrets")
        configs = os.environ.get("FISSION_CONFIGS_DIR", "/configs")
        self._settings_folders = (secrets, configs)
        sys.addaudithook(self._audit)
        self._observe(os, "stat", self._on_path)
        self._observe(os, "access", self._on_path)
        self._observe(os, "urandom", self._on_randomness)
        self._observe(os, "getrandom", self._on_randomness)
        self._observe(ssl, "RAND_bytes", self._on_randomness)
        self._observe(random, "_urandom", self._on_randomness)
        self._observe(random.Random, "seed", self._on_randomness)
        self._observe(os, "getpid", self._on_getpid)

    def hazard(self) -> str:
        """What the imports so far have done that rules them out, if anything."""
        if self._seen:
            return self._seen
        if ruled_out := NEVER_PRELOADED.intersection(sys.modules):
            return f"imports {min(ruled_out)}"
        if any(map(self._package.owns_file, _module_files())):
            return "imports the function's own code"
        if random.getstate() != self._random_state:
            return "draws random numbers"
        if _open_descriptors() != self._descriptors:
            return "leaves a file or a socket open"
        if _shared_memory() != self._shared_memory:
            return "maps memory that forks would all write to"
        if os.getcwd() != self._folder:
            return "changes the working folder"
        if threading.active_count() > 1 or _has_threads_after_fork():
            return "leaves a thread running"
        return ""

    def _observe(self, owner: object, name: str, observer: Callable[..., None]) -> None:
        original = getattr(owner, name)

        def observed(*args: Any, **kwargs: Any) -> Any:
            observer(*args[:1])
            return original(*args, **kwargs)

        setattr(owner, name, observed)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in CONNECTIONS_AND_CHILDREN:
            self._seen = "opens a connection or starts a program"
        elif event in ("open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect"):
            self._on_path(args[0])
            if args[0] in ("/dev/random", "/dev/urandom"):
                self._on_randomness()
            writes = event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
            # An instance would not find the file, since it starts with folders of its own.
            if writes and isinstance(args[0], (str, os.PathLike)) and not _is_scratch(os.fspath(args[0])):
                self._seen = f"writes {args[0]}"

    def _on_path(self, path: object = None) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        self.paths.add(os.path.abspath(os.fsdecode(path)))
        if os.fsdecode(path).startswith(self._settings_folders):
            self._seen = "looks for secrets or configmaps"

    def _on_randomness(self, *_: object) -> None:
        if (module := _importing_dependency()) and not module.startswith(RESEEDED) and not _is_making_context_key():
            self._seen = f"draws random numbers in {module}"

    def _on_getpid(self) -> None:
        # A warm-up reads it for log records and for its event loop, none of which it keeps.
        if (module := _importing_dependency()) and module not in warm.MODULES:
            self._seen = f"reads the process's id in {module}"


def _module_files() -> list[str]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str)]


def _importing_dependency() -> str:
    """The innermost module that is being imported, unless it is of the standard library."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None:
        return ""
    file = frame.f_code.co_filename
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    name = str(frame.f_globals.get("__name__"))
    return "" if is_standard or name == "__main__" else name


def _is_making_context_key() -> bool:
    """OpenTelemetry, which FastAPI imports, gives random names to keys that never leave their process."""
    callers = (
        (frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return ("opentelemetry.context", "create_key") in callers


def _is_scratch(path: str) -> bool:
    return path == os.devnull or "__pycache__" in path


def _open_descriptors() -> set[str]:
    return set(os.listdir("/proc/self/fd"))


def _shared_memory() -> list[bytes]:
    with open("/proc/self/maps", "rb") as maps:
        return [line for line in maps if b" rw-s " in line]


def _has_threads_after_fork() -> bool:
    """OpenBLAS ends its threads at a fork and starts them again when needed, so those don't count."""
    if not forking.has_other_threads():
        return False
    pid = os.fork()
    if pid == 0:
        os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
    return forking.has_other_threads()
