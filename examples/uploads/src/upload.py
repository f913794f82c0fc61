"""Takes a text and answers at once. Its thumbnail can be read a moment later."""

import fissile
from flask import request


def main() -> tuple[str, int]:
    # Flask reads a header's bytes as Latin-1, and those of a URL are UTF-8.
    name = request.headers["X-Fission-Params-Name"].encode("latin-1").decode(errors="replace")
    if request.method == "GET":
        thumbnail = fissile.state.get(f"thumbnail/{name}")
        return ("there is no such thumbnail yet\n", 404) if thumbnail is None else (f"{thumbnail}\n", 200)

    invocation = fissile.enqueue("thumbnail", params={"name": name}, data=request.get_data())
    count = fissile.state.increment("uploads")
    return f"upload {count} is queued as {invocation}\n", 202
