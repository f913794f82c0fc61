"""Warms up Starlette, anyio and the ASGI server."""

from __future__ import annotations

import importlib

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from .sample_calls import call

importlib.import_module("..asgi.server", __package__)
# The first stream, or the first plain `def`, would import it.
importlib.import_module("anyio._backends._asyncio")


async def _echo(request: Request) -> JSONResponse:
    return JSONResponse([await request.json(), str(request.url), dict(request.query_params)])


call(Starlette(routes=[Route("/{name}", _echo, methods=["POST"])]), [("POST /a?b=c", "{}"), ("GET /", "")])
