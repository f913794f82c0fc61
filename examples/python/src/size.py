"""Spells out a number of bytes."""

import humanize
from flask import request


def main() -> tuple[str, int]:
    size = request.args.get("bytes", type=int)
    if size is None:
        return "Give a whole number, as in ?bytes=3500000\n", 400
    return f"{humanize.naturalsize(size)}\n", 200
