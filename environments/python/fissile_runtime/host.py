"""The environment protocol: loads functions, and picks the one that a request is for."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from http import HTTPStatus
from socket import socket
from typing import TYPE_CHECKING, Any, NamedTuple

from . import applications, concurrency, isolation, loader, own_servers, shutdown, variables
from .app import FunctionApp
from .entry_point import EntryPointError, resolve
from .forking import exit_if_functions_child
from .wsgi import WsgiApp

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse

    from .asgi.server import AsgiApp

# JSON can take six bytes for each byte of the variables.
MAX_REQUEST_BYTES = 4 << 20
OWN_PATHS = frozenset(("/specialize", "/v2/specialize", "/v3/specialize", "/v2/workers", "/v2/unload", "/healthz"))

Outcome = tuple[HTTPStatus, str]
DONE: Outcome = (HTTPStatus.OK, "")
NEEDS_OWN_HOST = (
    "a WSGI or ASGI application needs a process of its own, for its modules and its working folder, "
    "so it can't run in an infinite environment"
)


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

    def __init__(self, *, many: bool, fastapi: bool = False) -> None:
        """With `fastapi`, a handler takes FastAPI's request. Otherwise it reads Flask's."""
        self._many = many
        self._fastapi = fastapi
        self._apps: dict[str, FunctionApp | WsgiApp | AsgiApp] = {}
        self._scopes: dict[str, isolation.Scope] = {}
        self._changing = threading.Lock()
        self._has_variables = False
        # Made ahead, since it takes longer than loading a small function.
        self._blank: FunctionApp | None = FunctionApp()
        # Makes the threaded server return, so that an event loop or a pool of workers can take the main thread.
        self.stop_server: Callable[[], None] = lambda: None
        self.may_have_workers = False
        # What the main thread is to run once the threaded server has returned.
        self.asgi_app: AsgiApp | None = None
        self.has_application = False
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
        if finish_path := environ.get("fissile.finish_path"):
            headers.append(("X-Fissile-Finish-Path", finish_path))
        start_response(f"{status.value} {status.phrase}", headers)
        return [body]

    def _handle_protocol(self, environ: dict[str, Any]) -> Outcome | None:
        """Carries out a request of the protocol. Gives None if it is the function's after all."""
        method = environ["REQUEST_METHOD"]
        path = environ["PATH_INFO"]
        if path == "/healthz":
            return DONE if method == "GET" and not self.has_application else None
        if method != "POST" or (path == "/v2/unload" and not self._many):
            return None
        if path == "/v2/workers" and (self._apps or self._many or not self.may_have_workers):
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
            if refusal := self._set_platform_variables(environ):
                return refusal
            if path in ("/v3/specialize", "/v2/workers") and (refusal := self._set_variables(body)):
                return refusal
            if path == "/v2/workers":
                return self._switch_to_workers(body, package, entry_point, environ)
            outcome = self.load(selector, package, entry_point, environ)
            if self.asgi_app is not None:
                environ["fissile.finish_path"] = self.asgi_app.finish_path
                self.stop_server()
            return outcome

    def _set_platform_variables(self, environ: dict[str, Any]) -> Outcome | None:
        """Gives the refusal, if there is one."""
        header = environ.pop("HTTP_X_FISSILE_VARIABLES", None)
        if header is None or self._many:
            return None
        try:
            variables.apply(variables.parse_header(header))
        except variables.VariableError as error:
            return HTTPStatus.BAD_REQUEST, str(error)
        return None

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
        # The pool answers once its first worker has loaded. Without its socket, the server sends nothing.
        connection = socket(fileno=environ["fissile.connection"].socket.detach())
        self.workers_request = WorkersRequest(package, entry_point, workers, timeout, environ, connection)
        self.stop_server()
        return DONE

    def takes_websockets(self) -> bool:
        return any(app.takes_websockets() for app in self._apps.values())

    def load(self, selector: str, package: str, entry_point: str, environ: dict[str, Any]) -> Outcome:
        shown = loader.shown_path(package, environ.get("HTTP_X_FISSILE_FILE_NAME", ""))
        try:
            app, is_application = self._import(selector, package, entry_point, shown, environ)
        except BaseException as error:
            exit_if_functions_child()
            self._scopes.pop(selector, None)
            message = loader.describe(error, shown)
            print(message, file=sys.stderr)
            return HTTPStatus.INTERNAL_SERVER_ERROR, message
        exit_if_functions_child()
        limit = environ.get("HTTP_X_FISSILE_REQUESTS_PER_POD", "")
        if limit.isdecimal() and int(limit) > 0:
            app.limit_requests(int(limit))
        if not self._many:
            concurrency.share_with_children(package)
            if isinstance(app, (FunctionApp, WsgiApp)):
                self.is_serial = limit == "1" and not app.takes_websockets()
            else:
                self.asgi_app = app
                app.finish_on_sigterm(shutdown.finish_seconds(environ))
        self._apps[selector] = app
        self.has_application = is_application
        return DONE

    def _import(
        self, selector: str, package: str, entry_text: str, shown: str, environ: dict[str, Any]
    ) -> tuple[FunctionApp | WsgiApp | AsgiApp, bool]:
        """Gives what serves the function, and whether that is an application."""
        entry_point = resolve(package, entry_text)
        if self._many and entry_point.expects_application:
            raise EntryPointError(NEEDS_OWN_HOST)
        flask_app = self._blank or FunctionApp()
        self._blank = None
        with contextlib.ExitStack() as stack:
            stack.enter_context(own_servers.loading(report_if_slow=entry_point.expects_application))
            if self._many:
                stack.enter_context(self._scopes.setdefault(selector, isolation.Scope(package)))
            elif entry_point.folder != package:
                os.chdir(entry_point.folder)
            applications.prepare_imports(entry_point)
            if entry_point.expects_application:
                applications.adjust_process(entry_point)
                if os.environ.get("SENTRY_DSN"):
                    # Only now can it find the package's framework.
                    variables.restart_sentry()
            elif self._fastapi:
                from .fastapi_handler import configure_logging

                configure_logging()
            else:
                # Handlers use `current_app`, and even `request`, while they are being imported.
                stack.enter_context(flask_app.request_context(environ))
            target = loader.load(entry_point, shown)
        exit_if_functions_child()

        interface = applications.interface(target, entry_point)
        if interface is not None and self._many:
            raise EntryPointError(NEEDS_OWN_HOST)
        applications.check_versions(entry_point, is_application=interface is not None)
        if interface is None and not self._fastapi:
            flask_app.set_handler(target)
            return flask_app, False
        if interface is not None and not entry_point.expects_application:
            applications.adjust_process(entry_point)
        if interface == "wsgi":
            return WsgiApp(target), True

        from .asgi.server import AsgiApp

        if interface == "asgi":
            return AsgiApp(target, is_handler=False, shares_host=False), True

        from .fastapi_handler import application_for

        return AsgiApp(application_for(target), is_handler=True, shares_host=self._many), False

    def _unload(self, selector: str) -> Outcome:
        self._scopes.pop(selector, None)
        if isinstance(app := self._apps.pop(selector, None), FunctionApp):
            for client in app.clients:
                client.close()
        return DONE
