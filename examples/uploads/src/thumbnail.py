"""Makes a text's thumbnail, which is its first words. A queued call may run twice, which does no harm here."""

import textwrap

import fissile
from flask import request


def main() -> str:
    name = request.args["name"]
    thumbnail = textwrap.shorten(request.get_data(as_text=True), 30, placeholder="...")
    fissile.state.set(f"thumbnail/{name}", thumbnail)
    fissile.publish("thumbnails", json={"name": name}, key=name)
    return thumbnail
