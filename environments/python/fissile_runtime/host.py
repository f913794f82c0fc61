"""The environment protocol: loads functions, and picks the one that a request is for."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from . import isolation, loader
from .app import FunctionApp

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse

MAX_ORDER_BYTES = 1 << 20
OWN_PATHS = frozenset(("/specialize", "/v2/specialize", "/v2/unload", "/healthz"))

Outcome = tuple[HTTPStatus, str]
DONE: Outcome = (HTTPStatus.OK, "")


class Host:
    """A WSGI application. A host of one function keeps it under the empty selector."""

    def __init__(self, *, many: bool) -> None:
        self._many = many
        self._apps: dict[str, FunctionApp] = {}
        self._scopes: dict[str, isolation.Scope] = {}
        self._changing = threading.Lock()
        # Made ahead, since it takes longer than loading a small function.
        self._blank: FunctionApp | None = FunctionApp()
        if many:
            isolation.enable()

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        outcome = self._obey(environ) if environ["PATH_INFO"] in OWN_PATHS else None
        if outcome is None:
            selector = ""
            if self._many:
                uid = environ.get("HTTP_X_FISSION_FUNCTION_UID", "")
                selector = environ.get("HTTP_X_FISSION_FUNCTION_SELECTOR", uid)
            if (app := self._apps.get(selector)) is not None:
                return app(environ, start_response)
            outcome = HTTPStatus.INTERNAL_SERVER_ERROR, "the function is not loaded"
        status, body = outcome[0], outcome[1].encode(errors="replace")
        headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
        start_response(f"{status.value} {status.phrase}", headers)
        return [body]

    def _obey(self, environ: dict[str, Any]) -> Outcome | None:
        """Carries out a request of the protocol. Gives None if it is the function's after all."""
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if path == "/healthz":
            return DONE if method == "GET" else None
        if method != "POST" or (path == "/v2/unload" and not self._many):
            return None
        try:
            order = {} if path == "/specialize" else json.loads(environ["wsgi.input"].read(MAX_ORDER_BYTES))
            selector = order.get("selector") or (order.get("FunctionMetadata") or {}).get("uid") or ""
        except (ValueError, AttributeError, RecursionError) as error:
            return HTTPStatus.BAD_REQUEST, f"invalid request body: {error}"
        selector = str(selector) if self._many else ""
        with self._changing:
            return self._unload(selector) if path == "/v2/unload" else self._load(selector, order, environ)

    def _load(self, selector: str, order: dict[str, Any], environ: dict[str, Any]) -> Outcome:
        if selector in self._apps:
            return HTTPStatus.BAD_REQUEST, "a function is already loaded"
        package = str(order.get("filepath") or os.path.join(os.environ.get("USERFUNCVOL", "/userfunc"), "user"))
        entry_point = str(order.get("functionName") or "")
        app, self._blank = self._blank or FunctionApp(), None
        try:
            # Functions use `current_app`, and even `request`, while they are being imported.
            with app.request_context(environ):
                if self._many:
                    with self._scopes.setdefault(selector, isolation.Scope(package)):
                        app.set_handler(loader.load(package, entry_point))
                else:
                    app.set_handler(loader.load(package, entry_point))
        except BaseException as error:
            self._scopes.pop(selector, None)
            message = loader.describe(error, package)
            print(message, file=sys.stderr)
            return HTTPStatus.INTERNAL_SERVER_ERROR, message
        self._apps[selector] = app
        return DONE

    def _unload(self, selector: str) -> Outcome:
        self._scopes.pop(selector, None)
        if (app := self._apps.pop(selector, None)) is not None:
            for client in app.clients:
                client.close()
        return DONE
