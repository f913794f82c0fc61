"""The FastAPI application around one handler of the `python-fastapi` environment."""

from __future__ import annotations

import inspect
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route


def configure_logging() -> None:
    """A handler's `logging.info` goes to the log, as it does on Fission's image."""
    root = logging.getLogger()
    level = logging.getLevelName(os.environ.get("LOG_LEVEL", "INFO").upper())
    root.setLevel(level if isinstance(level, int) else logging.INFO)
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s - %(levelname)s - %(message)s")


def application_for(handler: Callable[..., Any]) -> FastAPI:
    is_async = inspect.iscoroutinefunction(handler)
    takes_request = bool(inspect.signature(handler).parameters)

    async def respond(request: Request) -> Response:
        arguments = (request,) if takes_request else ()
        result = handler(*arguments) if is_async else await run_in_threadpool(handler, *arguments)
        if inspect.isawaitable(result):
            result = await result
        return result if isinstance(result, Response) else JSONResponse(jsonable_encoder(result))

    route = Route("/{path_name:path}", respond)
    route.methods = None  # Every method.
    application = FastAPI(openapi_url=None)
    application.router.routes.append(route)
    # Handlers reach it as `request.app.logger`.
    vars(application)["logger"] = logging.getLogger()
    return application
