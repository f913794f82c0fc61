"""The environment protocol: loads functions, and picks the one that a request is for."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from http import HTTPStatus
from socket import socket
from typing import TYPE_CHECKING, Any, NamedTuple

from . import concurrency, isolation, loader, variables
from .app import FunctionApp
from .forking import exit_if_functions_child
from .slots import Slots

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse

# JSON can take six bytes for each byte of the variables.
MAX_REQUEST_BYTES = 4 << 20
OWN_PATHS = frozenset(("/specialize", "/v2/specialize", "/v3/specialize", "/v2/workers", "/v2/unload", "/healthz"))

Outcome = tuple[HTTPStatus, str]
DONE: Outcome = (HTTPStatus.OK, "")


class WorkersRequest(NamedTuple):
    """A request to serve a function with a pool of workers."""

    package: str
    entry_point: str
    workers: int
    timeout_seconds: float
    # The request itself, and its connection, which awaits the answer.
    environ: dict[str, Any]
    connection: socket


class Host:
    """A WSGI application. A host of one function keeps it under the empty selector."""

    def __init__(self, *, many: bool) -> None:
        self._many = many
        self._apps: dict[str, FunctionApp] = {}
        self._scopes: dict[str, isolation.Scope] = {}
        self._changing = threading.Lock()
        self._has_variables = False
        # Made ahead, since it takes longer than loading a small function.
        self._blank: FunctionApp | None = FunctionApp()
        # Set if this process may become a pool of workers. It must make the server return.
        self.stop_server: Callable[[], None] | None = None
        self.workers_request: WorkersRequest | None = None
        # Whether all that it serves is one function, which takes one request at a time and no WebSockets.
        self.is_serial = False
        if many:
            isolation.enable()

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        outcome = self._handle_protocol(environ) if environ["PATH_INFO"] in OWN_PATHS else None
        if outcome is None:
            selector = ""
            if self._many:
                uid = environ.get("HTTP_X_FISSION_FUNCTION_UID", "")
                selector = environ.get("HTTP_X_FISSION_FUNCTION_SELECTOR", uid)
            if (app := self._apps.get(selector)) is not None:
                return app.serve(environ, start_response)
            outcome = HTTPStatus.INTERNAL_SERVER_ERROR, "the function is not loaded"
        status, text = outcome
        body = text.encode(errors="replace")
        headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
        start_response(f"{status.value} {status.phrase}", headers)
        return [body]

    def _handle_protocol(self, environ: dict[str, Any]) -> Outcome | None:
        """Carries out a request of the protocol. Gives None if it is the function's after all."""
        method = environ["REQUEST_METHOD"]
        path = environ["PATH_INFO"]
        if path == "/healthz":
            return DONE if method == "GET" else None
        if method != "POST" or (path == "/v2/unload" and not self._many):
            return None
        if path == "/v2/workers" and (self._apps or self._many or self.stop_server is None):
            return None
        try:
            body = {} if path == "/specialize" else json.loads(environ["wsgi.input"].read(MAX_REQUEST_BYTES))
            selector = body.get("selector") or (body.get("FunctionMetadata") or {}).get("uid") or ""
        except (ValueError, AttributeError, RecursionError) as error:
            return HTTPStatus.BAD_REQUEST, f"invalid request body: {error}"
        selector = str(selector) if self._many else ""
        package = str(body.get("filepath") or os.path.join(os.environ.get("USERFUNCVOL", "/userfunc"), "user"))
        entry_point = str(body.get("functionName") or "")
        with self._changing:
            if path == "/v2/unload":
                return self._unload(selector)
            if selector in self._apps or self.workers_request is not None:
                return HTTPStatus.BAD_REQUEST, "a function is already loaded"
            if self._has_variables:
                return HTTPStatus.BAD_REQUEST, "this host has the variables of a function that failed to load"
            if path in ("/v3/specialize", "/v2/workers") and (refusal := self._set_variables(body)):
                return refusal
            if path == "/v2/workers":
                return self._switch_to_workers(body, package, entry_point, environ)
            return self.load(selector, package, entry_point, environ)

    def _set_variables(self, body: dict[str, Any]) -> Outcome | None:
        """Gives the refusal, if there is one."""
        if self._many:
            return HTTPStatus.BAD_REQUEST, "a host of many functions can't give one of them variables of its own"
        try:
            given = variables.parse(body.get("variables"))
            self._has_variables = bool(given)
            variables.apply(given)
        except variables.VariableError as error:
            return HTTPStatus.BAD_REQUEST, str(error)
        return None

    def _switch_to_workers(
        self, body: dict[str, Any], package: str, entry_point: str, environ: dict[str, Any]
    ) -> Outcome:
        workers = body.get("workers")
        timeout = body.get("timeoutSeconds")
        if not (isinstance(workers, int) and workers > 0 and isinstance(timeout, (int, float))):
            return HTTPStatus.BAD_REQUEST, "invalid request body: it needs the numbers workers and timeoutSeconds"
        assert self.stop_server is not None
        # The pool answers once its first worker has loaded. Without its socket, the server sends nothing.
        connection = socket(fileno=environ["fissile.connection"].socket.detach())
        self.workers_request = WorkersRequest(package, entry_point, workers, timeout, environ, connection)
        self.stop_server()
        return DONE

    def takes_websockets(self) -> bool:
        return any(app.takes_websockets() for app in self._apps.values())

    def load(self, selector: str, package: str, entry_point: str, environ: dict[str, Any]) -> Outcome:
        app = self._blank or FunctionApp()
        self._blank = None
        try:
            # Functions use `current_app`, and even `request`, while they are being imported.
            with app.request_context(environ):
                if self._many:
                    with self._scopes.setdefault(selector, isolation.Scope(package)):
                        app.set_handler(loader.load(package, entry_point))
                else:
                    app.set_handler(loader.load(package, entry_point))
        except BaseException as error:
            exit_if_functions_child()
            self._scopes.pop(selector, None)
            message = loader.describe(error, package)
            print(message, file=sys.stderr)
            return HTTPStatus.INTERNAL_SERVER_ERROR, message
        exit_if_functions_child()
        if not self._many:
            concurrency.share_with_children(package)
        limit = environ.get("HTTP_X_FISSILE_REQUESTS_PER_POD", "")
        if limit.isdecimal() and int(limit) > 0:
            app.slots = Slots(int(limit))
            self.is_serial = int(limit) == 1 and not self._many and not app.takes_websockets()
        self._apps[selector] = app
        return DONE

    def _unload(self, selector: str) -> Outcome:
        self._scopes.pop(selector, None)
        if (app := self._apps.pop(selector, None)) is not None:
            for client in app.clients:
                client.close()
        return DONE
