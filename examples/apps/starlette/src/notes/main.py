"""Keeps notes by name."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

notes: dict[str, bytes] = {}


async def index(request: Request) -> Response:
    return JSONResponse({name: str(request.url_for("read", name=name)) for name in notes})


async def read(request: Request) -> Response:
    note = notes.get(request.path_params["name"])
    if note is None:
        raise HTTPException(404)
    return PlainTextResponse(note)


async def write(request: Request) -> Response:
    notes[request.path_params["name"]] = await request.body()
    return Response(status_code=204)


app = Starlette(
    routes=[
        Route("/notes/", index),
        Route("/notes/{name}", read),
        Route("/notes/{name}", write, methods=["PUT"]),
    ]
)
