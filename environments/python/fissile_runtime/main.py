"""Reads the settings, warms up, and serves: by itself, as a template, or as a pool of workers."""

from __future__ import annotations

import gc
import importlib
import json
import logging
import os
import select
import socket
import sys

from . import concurrency, forking, own_servers, own_versions, router_name, shutdown, variables
from .host import Host
from .server import Server
from .warm_up import warm_up, warm_up_fork

BACKLOG = 4096
# A fork that has had no request after this long is waiting in a pool.
POOLED_AFTER_SECONDS = 0.02
# It has the module `fissile`.
LIBRARY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "lib")


def main() -> None:
    fastapi = "--fastapi" in sys.argv[1:]
    # A function may parse its command line.
    del sys.argv[1:]
    sys.path.append(LIBRARY)
    shutdown.handle_signals()
    logging.getLogger().setLevel(logging.DEBUG)

    concurrency.adjust_standard_library()
    own_servers.install()
    if router_address := os.environ.get("FISSILE_ROUTER_ADDRESS"):
        router_name.redirect_to(router_address)
    warm_up()
    if fastapi:
        importlib.import_module(".fastapi_handler", __package__)
        importlib.import_module(".warm.fastapi", __package__)
    reports_to_sentry = bool(os.environ.get("SENTRY_DSN"))
    if reports_to_sentry:
        importlib.import_module("sentry_sdk")
    host = Host(many=os.environ.get("FISSILE_MANY_FUNCTIONS") == "1", fastapi=fastapi)
    listener = _fork_instances() if os.environ.pop("FISSILE_TEMPLATE", "") == "1" else None
    # Not before the fork, since it starts threads.
    if reports_to_sentry:
        # Looked up again, since a template may have changed to the package's own copy.
        importlib.import_module("sentry_sdk").init()
    server = Server()
    if listener is None:
        _freeze()
        listener = _listen()
        host.may_have_workers = sys.platform == "linux"
    host.stop_server = server.stop
    server.serve(listener, host)

    if host.asgi_app is not None:
        server.serve_open_connections(host)
        host.asgi_app.run(listener)
    if host.workers_request is not None:
        from .workers import Pool

        Pool(listener, host, host.workers_request).run()


def _fork_instances() -> socket.socket:
    """Acts as a template. Returns only in an instance, with the socket that it is to serve on."""
    from .template import Template

    if forking.has_other_threads():
        sys.exit("a module that Python loads as it starts has left a thread running")
    entry_point = os.environ.pop("FISSILE_PRELOAD_ENTRY_POINT", "")
    own_variables = os.environ.pop("FISSILE_PRELOAD_VARIABLES", "{}")
    preloaded = None
    if package := os.environ.pop("FISSILE_PRELOAD", ""):
        from .preload import preload

        variables.apply_in_template(variables.parse(json.loads(own_variables)))
        preloaded, summary = preload(package, entry_point)
        print(summary)
        if preloaded is None:
            sys.exit(0)
    spare = Host(many=False)
    _freeze()
    listener = Template(_listen(), preloaded).run()

    # A fork copies each page that it first writes to. One that has time does so before its first request.
    has_request, _, _ = select.select([listener], [], [], POOLED_AFTER_SECONDS)
    # The sample is a handler, which can't run on an application's own Flask.
    if not has_request and not own_versions.are_in_use():
        warm_up_fork(spare)
    return listener


def _freeze() -> None:
    """What exists now lives for good. Frozen, it isn't scanned during a request, or copied into a fork."""
    gc.collect()
    gc.freeze()


def _listen() -> socket.socket:
    if path := os.environ.get("RUNTIME_SOCKET"):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen(BACKLOG)
        return listener
    address = os.environ.get("RUNTIME_HOST", "")
    port = int(os.environ.get("RUNTIME_PORT", "8888"))
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)
