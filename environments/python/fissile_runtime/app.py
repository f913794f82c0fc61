"""The Flask application around one function."""

from __future__ import annotations

import inspect
import logging
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flask import Flask, Request, Response
from flask.ctx import RequestContext
from flask.globals import request_ctx
from flask.sessions import NullSession
from werkzeug.routing import MapAdapter, Rule

from .forking import exit_if_functions_child
from .slots import Slots

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse

    from .websocket import WebSocket

Handler = Callable[..., Any]

# `current_app.logger` goes by the application's name.
NAME = "function"
_output = logging.StreamHandler(sys.stdout)
_output.setFormatter(logging.Formatter("%(asctime)s - %(levelname)s - %(message)s"))
logging.getLogger(NAME).addHandler(_output)
logging.getLogger(NAME).propagate = False

_NO_SESSION = NullSession()
# Only a step of a workflow has this header.
_STEP_HEADER = "HTTP_X_FISSION_WORKFLOW_RUN"


class _Request(Request):
    def on_json_loading_failed(self, e: ValueError | None) -> Any:
        # The first step of a run that has no input gets an empty body.
        if _STEP_HEADER in self.environ and not self.content_length:
            return None
        return super().on_json_loading_failed(e)


class _Response(Response):
    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        # Werkzeug copies and corrects the headers, which a plain success gives no cause for.
        body, headers = self.response, self.headers.to_wsgi_list()
        plain = self.status_code == 200 and len(headers) == 2 and headers[1][0] == "Content-Length"
        if plain and type(body) is list and len(body) == 1 and type(body[0]) is bytes and not self._on_close:
            start_response(self.status, headers)
            return body
        if self._on_close:
            # While those callbacks run, this thread could neither serve nor decline the connection's next request.
            environ["fissile.last_on_connection"] = True
        return super().__call__(environ, start_response)


class _Context(RequestContext):
    """A request context that doesn't route, since every path leads to the function."""

    def __init__(
        self, app: FunctionApp, environ: dict[str, Any], request: Request | None = None, session: Any = None
    ) -> None:
        if request is None:
            request = app.request_class(environ)
            request.json_module = app.json
            request.url_rule = app.rule
            request.view_args = {}
        self.app = app
        self.request = request
        self.flashes = None
        self._session = _NO_SESSION if session is None and not app.secret_key else session
        self._after_request_functions = []
        self._cv_tokens = []
        # `push` routes if there is an adapter. Afterwards `url_for` gets one on demand.
        self.__dict__["url_adapter"] = None

    def push(self) -> None:
        super().push()
        self.__dict__.pop("url_adapter", None)

    def match_request(self) -> None:
        pass

    @cached_property
    def url_adapter(self) -> MapAdapter | None:  # type: ignore[override]
        return self.app.create_url_adapter(self.request)


class FunctionApp(Flask):
    request_class = _Request
    response_class = _Response

    def __init__(self) -> None:
        super().__init__(NAME, static_folder=None, root_path=".", instance_path="/instance")
        self.rule = Rule("/", endpoint=NAME)
        self.url_map.add(self.rule)
        self.clients: list[WebSocket] = Clients()
        # None if any number of requests may run at once.
        self._slots: Slots | None = None
        self._handler: Handler = lambda: None
        self._declared: Handler = self._handler

    def set_handler(self, handler: Handler) -> None:
        self._declared = handler
        self._handler = self.ensure_sync(handler)

    def limit_requests(self, count: int) -> None:
        self._slots = Slots(count)

    def takes_websockets(self) -> bool:
        return websocket_parameters(self._declared) > 0

    def serve(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        """Answers a request once it has a slot. A WebSocket takes none, since its peers must be able to join it."""
        is_websocket = environ.get("HTTP_UPGRADE", "").lower() == "websocket" and self.takes_websockets()
        if self._slots is None or is_websocket:
            return self(environ, start_response)
        return self._slots.run(self, environ, start_response)

    def request_context(self, environ: dict[str, Any]) -> RequestContext:
        return _Context(self, environ)

    def dispatch_request(self) -> Any:
        environ = request_ctx.request.environ
        try:
            result = self._call_handler(environ)
        except SystemExit as request_to_exit:
            raise RuntimeError("the function called exit()") from request_to_exit
        # Flask would refuse these, and a step's result may be any JSON value.
        if _STEP_HEADER in environ and (result is None or isinstance(result, (int, float))):
            return self.json.response(result)
        return result

    def _call_handler(self, environ: dict[str, Any]) -> Any:
        try:
            if "HTTP_UPGRADE" in environ:
                from . import websocket

                if websocket.serve(environ, self._handler, websocket_parameters(self._declared), self.clients):
                    return ""
            return self._handler()
        finally:
            exit_if_functions_child()

    def async_to_sync(self, func: Callable[..., Coroutine[Any, Any, Any]]) -> Handler:
        import asyncio

        logging.getLogger("asyncio").setLevel(logging.INFO)
        return lambda *args, **kwargs: asyncio.run(func(*args, **kwargs))


class Clients(list["WebSocket"]):
    """A function's open WebSockets. Looping over them is safe while others come and go."""

    def __iter__(self) -> Iterator[WebSocket]:
        return iter(self[:])


def websocket_parameters(function: Handler) -> int:
    """How many of `(ws, clients)` a function takes."""
    for count in (2, 1):
        try:
            inspect.signature(function).bind(*range(count))
        except (TypeError, ValueError):
            continue
        return count
    return 0
