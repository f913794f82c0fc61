#!/usr/bin/env python3
"""Copies SRC_PKG to DEPLOY_PKG, with the modules of its requirements.txt or pyproject.toml beside the code."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
EXPORT_HINT = "Write a requirements.txt beside it, as `uv export`, `poetry export` and `pdm export` do."
# 1980, the earliest time in a zip.
EPOCH = "315532800"

Table = dict[str, Any]


class BuildError(Exception):
    """The project's files don't say what to install."""


def main() -> int:
    source = Path(os.environ["SRC_PKG"])
    deployment = Path(os.environ["DEPLOY_PKG"])
    if not source.is_dir():
        shutil.copy(source, deployment)
        return 0

    shutil.copytree(source, deployment, symlinks=True)
    os.chdir(deployment)
    if Path("requirements.txt").is_file():
        return pip_install(["--requirement", "requirements.txt"])
    if not Path("pyproject.toml").is_file():
        return 0

    requirements = project_requirements(read_toml("pyproject.toml"))
    if not requirements:
        return 0
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        constraints.write("\n".join(locked_versions()))
        constraints.flush()
        return pip_install(["--constraint", constraints.name, "--", *requirements])


def pip_install(arguments: list[str]) -> int:
    # With this set, bytecode is checked by its source's hash. An archive keeps no times to check it by.
    os.environ.setdefault("SOURCE_DATE_EPOCH", EPOCH)
    quiet = ["--no-input", "--disable-pip-version-check", "--progress-bar", "off"]
    return subprocess.call(["pip3", "install", *quiet, "--target", ".", *arguments])


def read_toml(name: str) -> Table:
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "pip._vendor.tomli")
    try:
        table: Table = toml.loads(Path(name).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise BuildError(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        raise BuildError(f"{name} is not valid TOML: {error}") from None
    return table


def project_requirements(pyproject: Table) -> list[str]:
    project = pyproject.get("project", {})
    tools = pyproject.get("tool", {})
    if "dependencies" in project:
        requirements = project["dependencies"]
    elif "dependencies" in tools.get("poetry", {}):
        listed = tools["poetry"]["dependencies"]
        requirements = [poetry_requirement(name, value) for name, value in listed.items() if name != "python"]
    elif "dependencies" in project.get("dynamic", []):
        raise BuildError(f"pyproject.toml has dynamic dependencies. {EXPORT_HINT}")
    else:
        return []

    if not isinstance(requirements, list) or not all(isinstance(line, str) for line in requirements):
        raise BuildError("pyproject.toml: project.dependencies must be a list of strings.")
    requirements = [line for line in requirements if line]
    refuse_other_sources(tools, requirements)
    return requirements


def refuse_other_sources(tools: Table, requirements: list[str]) -> None:
    """pip knows none of these settings, and would install a stranger's package of the same name."""
    for tool, key in (("uv", "index"), ("uv", "index-url"), ("poetry", "source"), ("pdm", "source")):
        if key in tools.get(tool, {}):
            raise BuildError(f"pyproject.toml names a package index in tool.{tool}.{key}. {EXPORT_HINT}")

    poetry = tools.get("poetry", {}).get("dependencies", {})
    elsewhere = [name for name, value in poetry.items() if isinstance(value, dict) and "version" not in value]
    elsewhere += tools.get("uv", {}).get("sources", {})
    required = {package_name(line) for line in requirements}
    for name in elsewhere:
        if package_name(name) in required:
            raise BuildError(f"pyproject.toml takes {name} from a folder, a URL or a repository. {EXPORT_HINT}")


def package_name(requirement: str) -> str:
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def poetry_requirement(name: str, value: object) -> str:
    """An entry of `tool.poetry.dependencies` as pip would have it. It is empty for an optional one."""
    details = {"version": value} if isinstance(value, str) else value
    if not isinstance(details, dict) or "|" in details.get("version", "") or {"python", "platform"} & set(details):
        raise BuildError(f"pyproject.toml has alternatives or conditions for {name}. {EXPORT_HINT}")
    if details.get("optional"):
        return ""

    extras = f"[{','.join(details['extras'])}]" if details.get("extras") else ""
    ranges = [poetry_range(part.strip()) for part in details.get("version", "*").split(",")]
    markers = f"; {details['markers']}" if "markers" in details else ""
    return f"{name}{extras}{','.join(filter(None, ranges))}{markers}"


def poetry_range(text: str) -> str:
    if text == "*":
        return ""
    if text[:1].isdigit():
        return f"=={text}"
    shorthand = re.fullmatch(r"([~^])\s*((\d+(?:\.\d+)*).*)", text)
    if shorthand is None:
        return text

    # `^` keeps the version up to its first part that is not zero, and `~` up to its second part.
    sign, version, release = shorthand.groups()
    parts = release.split(".")
    first_not_zero = next((index for index, part in enumerate(parts) if int(part)), len(parts))
    kept = parts[: first_not_zero + 1] if sign == "^" else parts[:2]
    return f">={version},=={'.'.join(kept)}.*"


def locked_versions() -> list[str]:
    """Constraints that hold pip to the versions of the project's lock file, if it has one."""
    name = next((name for name in LOCK_FILES if Path(name).is_file()), None)
    if name is None:
        return []
    print(f"Taking the versions from {name}.", flush=True)
    lock = read_toml(name)
    listed: list[Table] = lock.get("package") or lock.get("packages") or []
    packages = [package for package in listed if "version" in package]
    versions_of = Counter(name for name, _ in {(package["name"], package["version"]) for package in packages})

    constraints = []
    for package in packages:
        pin = f"{package['name']}=={package['version']}"
        if versions_of[package["name"]] == 1:
            constraints.append(pin)
        else:
            # Each of its versions is for other Pythons or platforms.
            constraints.extend(f"{pin}; {marker}" for marker in lock_markers(package))
    return constraints


def lock_markers(package: Table) -> list[str]:
    markers = package.get("resolution-markers") or package.get("markers") or package.get("marker") or []
    if isinstance(markers, dict):
        # Poetry has one for each group of dependencies.
        markers = markers.get("main", [])
    return [markers] if isinstance(markers, str) else markers


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BuildError as error:
        sys.exit(str(error))
