"""Installs the peers that Debian doesn't have. They are kept under FISSILE_TOOLS for later runs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(os.environ.get("FISSILE_TOOLS", "/var/tmp/fissile-tools")) / "peers"


def installed(pin: str, install: Callable[[Path], None]) -> Path:
    folder = FOLDER / pin.replace("==", "-")
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        (folder / "complete").touch()
    return folder


def python_with(pin: str) -> Path:
    """An interpreter that has a package of PyPI, such as `name==1.0`."""

    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check", pin], check=True)

    return installed(pin, install) / "bin/python"


def conda_program(pin: str, name: str) -> Path:
    """A program in a package of conda-forge."""

    def install(folder: Path) -> None:
        micromamba = shutil.which("micromamba") or sys.exit(f"micromamba is missing, and is needed to install {pin}")
        subprocess.run([micromamba, "create", "--quiet", "-y", "-p", folder, "-c", "conda-forge", pin], check=True)

    return installed(pin, install) / "bin" / name
