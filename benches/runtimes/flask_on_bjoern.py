"""The Python runtime's peer: plain Flask on the server that Fission uses."""

import os

import bjoern
from flask import Flask

app = Flask(__name__)


@app.route("/")
def hello() -> str:
    return "Hello, world!\n"


bjoern.run(app, "unix:" + os.environ["RUNTIME_SOCKET"])
