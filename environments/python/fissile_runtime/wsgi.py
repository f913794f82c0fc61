"""Serves a WSGI application, which sees the request as it reached the router."""

from __future__ import annotations

import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from . import forwarded
from .forking import exit_if_functions_child
from .slots import Slots

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication

BODY_BYTES_IN_MEMORY = 1 << 20
ERROR_BODY = b"Internal Server Error"


class WsgiApp:
    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self._slots: Slots | None = None
        # Django takes a body without a Content-Length to be empty.
        self._needs_length = "django.core.handlers.wsgi" in sys.modules

    def limit_requests(self, count: int) -> None:
        self._slots = Slots(count)

    def takes_websockets(self) -> bool:
        return False

    def serve(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if self._slots is None:
            environ.pop("HTTP_X_FISSILE_MAY_DECLINE", None)
            return self._call(environ, start_response)
        return self._slots.run(self._call, environ, start_response)

    def _call(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        _restore_origin(environ)
        if mount := environ.get("HTTP_X_FORWARDED_PREFIX"):
            environ["SCRIPT_NAME"] = unquote(mount, "latin-1")
            start_response = _redirecting_under(mount, start_response)
        try:
            if self._needs_length and "HTTP_TRANSFER_ENCODING" in environ:
                _read_whole_body(environ)
            return self._application(environ, start_response)
        except (Exception, SystemExit):
            exit_if_functions_child()
            if environ["fissile.connection"].broken:
                raise
            traceback.print_exc()
            headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(ERROR_BODY)))]
            start_response("500 Internal Server Error", headers, sys.exc_info())
            return [ERROR_BODY]
        finally:
            exit_if_functions_child()


def _restore_origin(environ: dict[str, Any]) -> None:
    secure = forwarded.is_secure(environ.get("HTTP_X_FORWARDED_PROTO", ""))
    if secure:
        environ["wsgi.url_scheme"] = "https"
    if host := forwarded.host(environ.get("HTTP_X_FORWARDED_HOST", ""), environ.get("HTTP_FORWARDED", "")):
        name, port = forwarded.name_and_port(host, secure=secure)
        environ["HTTP_HOST"] = host
        environ["SERVER_NAME"] = name
        environ["SERVER_PORT"] = str(port)
    if addresses := environ.get("HTTP_X_FORWARDED_FOR"):
        environ["REMOTE_ADDR"] = forwarded.client(addresses)


def _redirecting_under(mount: str, start_response: StartResponse) -> StartResponse:
    def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Callable[[bytes], object]:
        corrected = [
            (name, forwarded.location_under(mount, value) if name.lower() == "location" else value)
            for name, value in headers
        ]
        return start_response(status, corrected, exc_info)

    return start


def _read_whole_body(environ: dict[str, Any]) -> None:
    # It is closed, and so deleted, when the request's environment is dropped.
    body = tempfile.SpooledTemporaryFile(BODY_BYTES_IN_MEMORY)  # noqa: SIM115
    shutil.copyfileobj(environ["wsgi.input"], body)
    environ["CONTENT_LENGTH"] = str(body.tell())
    body.seek(0)
    environ["wsgi.input"] = body
    del environ["HTTP_TRANSFER_ENCODING"]
