"""Gives this process the variables of its function. No message here may hold a value."""

from __future__ import annotations

import json
import os
import tempfile
import time

MAX_BYTES = 512 << 10


class VariableError(Exception):
    """The variables can't be set."""


def parse(field: object) -> dict[bytes, bytes]:
    """Reads the field `variables` of a load request."""
    if field is None:
        return {}
    if not isinstance(field, dict):
        raise VariableError("variables must be an object")
    variables = {}
    for name, value in field.items():
        if not name or "=" in name or "\0" in name:
            raise VariableError("a variable's name is empty, or holds '=' or a NUL byte")
        if not isinstance(value, str) or "\0" in value:
            raise VariableError(f"the variable {name} must be text without a NUL byte")
        variables[name.encode(errors="replace")] = value.encode(errors="replace")
    if sum(len(name) + len(value) for name, value in variables.items()) > MAX_BYTES:
        raise VariableError(f"the variables are larger than the limit of {MAX_BYTES >> 10} KiB")
    return variables


def parse_header(value: str) -> dict[bytes, bytes]:
    """Reads the header `X-Fissile-Variables`, which has the platform's variables."""
    try:
        return parse(json.loads(value))
    except (ValueError, RecursionError):
        raise VariableError("the header X-Fissile-Variables is not JSON") from None


def apply(variables: dict[bytes, bytes]) -> None:
    """Sets them, and renews what this process has already worked out from the earlier ones."""
    apply_in_template(variables)
    if any(name.startswith(b"SENTRY_") for name in variables):
        restart_sentry()


def apply_in_template(variables: dict[bytes, bytes]) -> None:
    """The part of `apply` that starts no thread."""
    os.environb.update(variables)
    tempfile.tempdir = None
    if b"TZ" in variables:
        time.tzset()


def restart_sentry() -> None:
    import sentry_sdk

    try:
        sentry_sdk.init()
    except ValueError:
        # Sentry's own message quotes parts of the address.
        raise VariableError("the variable SENTRY_DSN is not a valid DSN") from None
