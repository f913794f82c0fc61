"""A guest book, with a form, a template and a download."""

from collections.abc import Iterator

from flask import Flask, Response, redirect, render_template, request, url_for
from werkzeug.wrappers import Response as BaseResponse

app = Flask(__name__)
guests: list[str] = []


@app.get("/")
def index() -> str:
    return render_template("index.html", guests=guests)


@app.post("/guests")
def sign() -> BaseResponse:
    guests.append(request.form["name"])
    return redirect(url_for("index"), 303)


@app.get("/guests.txt")
def download() -> Response:
    def lines() -> Iterator[str]:
        for guest in guests:
            yield f"{guest}\n"

    return Response(lines(), mimetype="text/plain")


if __name__ == "__main__":
    app.run()
