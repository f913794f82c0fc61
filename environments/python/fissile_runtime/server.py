"""Decides which thread serves a request.

Fission's server has one thread, and functions rely on it: they open an SQLite connection while
being imported, or set signal handlers. So the main thread loads the function and serves every
request that it can, which is also the cheapest way. A second thread stands by, and passes to
workers the requests that arrive while the main thread is inside another. If the function takes
one request at a time, it queues them for the main thread instead.
"""

from __future__ import annotations

import contextlib
import traceback
from collections import deque
from collections.abc import Callable
from socket import AF_UNIX, IPPROTO_TCP, TCP_NODELAY, socketpair
from time import monotonic

from .connection import Connection
from .host import Host
from .poller import Poller
from .response import exchange
from .slots import DECLINE_AFTER_SECONDS
from .unpatched import SimpleQueue, allocate_lock, select, sleep, socket, start_new_thread

STANDBY_PAUSE = 0.001
ACCEPT_PAUSE = 0.05
# While the main thread reads a request's head or sends a reply's end, the next request is left for
# it: that may well be from a caller who sends one at a time. After this many pauses, it is stalled.
MAX_STANDBY_PAUSES = 100
SPARE_WORKERS = 64


class Server:
    def __init__(self) -> None:
        self._poller = Poller()
        self._connections: dict[int, Connection] = {}
        self._listener: socket | None = None
        self._spare_workers: list[SimpleQueue[Connection]] = []
        # Connections whose requests wait for the main thread. The lock keeps it from missing one as it goes idle.
        self._queued: deque[Connection] = deque()
        self._queue_lock = allocate_lock()
        # When each of those that may be declined has waited long enough. Only the second thread uses it.
        self._decline_at: dict[Connection, float] = {}
        # What the main thread is doing. Only it writes these.
        self._waiting = True
        self._in_request = False
        # Unlike `_in_request`, this stays set while it sends the reply's end.
        self._holds_request = False
        # Goes up at each change of the above, so that the second thread can tell that it has missed one.
        self._steps = 0

    def serve(self, listener: socket, app: Host) -> None:
        """Returns only after `stop`, and leaves the listener open."""
        listener.setblocking(False)
        self._listener = listener
        self._poller.add(listener.fileno())
        start_new_thread(self._run_standby_thread, (app,))
        while self._listener is not None:
            self.handle_next_event(app)

    def stop(self) -> None:
        """Takes no more connections. The thread that stands by then waits for good, and holds no lock."""
        if self._listener is not None:
            self._poller.remove(self._listener.fileno())
            self._listener = None
        # This may be another thread, so the main one is woken by a connection that has already ended.
        ours, theirs = socketpair()
        ours.close()
        self.adopt(theirs, "127.0.0.1")

    def serve_open_connections(self, app: Host) -> None:
        """After `stop`, has another thread stand in for the main one, so that the connections left are still read."""

        def serve() -> None:
            while True:
                self.handle_next_event(app)

        start_new_thread(serve, ())

    def adopt(self, accepted: socket, peer: str) -> None:
        stream = socket(fileno=accepted.detach())
        stream.setblocking(True)
        if stream.family != AF_UNIX:
            stream.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
        self._connections[stream.fileno()] = Connection(stream, peer)
        self._poller.add(stream.fileno())

    def handle_next_event(self, app: Host) -> None:
        """Waits for one event, and handles it on this thread."""
        connection = self._next_ready(None)
        while connection is not None:
            self._steps += 1
            self._waiting = False
            self._serve_connection(connection, app, self._note_progress)
            self._steps += 1
            self._in_request = False
            self._holds_request = False
            with self._queue_lock:
                connection = self._queued.popleft() if self._queued else None
                self._waiting = connection is None

    def _note_progress(self, in_request: bool) -> None:
        self._in_request = in_request
        self._holds_request = True
        self._steps += 1

    def _next_ready(self, timeout: float | None) -> Connection | None:
        fd = self._poller.take(timeout)
        if fd is None:
            return None
        connection = self._connections.get(fd)
        listener = self._listener
        if connection is None and listener is not None and fd == listener.fileno():
            try:
                accepted, address = listener.accept()
                self.adopt(accepted, address[0].removeprefix("::ffff:") if address else "127.0.0.1")
            except BlockingIOError:
                pass
            except OSError:
                sleep(ACCEPT_PAUSE)  # Most likely out of descriptors, until a request ends.
            # Another thread may have called `stop` meanwhile.
            with contextlib.suppress(FileNotFoundError):
                self._poller.rearm(fd)
        return connection

    def _serve_connection(self, connection: Connection, app: Host, report: Callable[[bool], None]) -> None:
        fd = connection.socket.fileno()
        try:
            while exchange(connection, app, report):
                if not connection.unread:
                    self._poller.rearm(fd)
                    return
        except BaseException:
            if not connection.broken:
                traceback.print_exc()
        # Forgotten first, since the number can be given to a new connection once it is closed.
        # One that was surrendered may have been closed already, and its number reused.
        if self._connections.get(fd) is connection:
            del self._connections[fd]
        connection.close()

    def _run_standby_thread(self, app: Host) -> None:
        steps = 0
        pauses = 0
        while True:
            is_ready, _, _ = select([self._poller.fd], [], [], DECLINE_AFTER_SECONDS if self._decline_at else None)
            self._decline_overdue(app)
            if not is_ready:
                continue
            if steps != self._steps or self._waiting:
                steps = self._steps
                pauses = 0
            if not self._in_request and pauses < MAX_STANDBY_PAUSES:
                pauses += 1
                sleep(STANDBY_PAUSE)
                continue
            if (connection := self._next_ready(0)) is None:
                continue
            holds_request = self._holds_request
            # The main thread may have finished since, and this may be its caller's next request.
            if steps != self._steps or self._waiting:
                is_placed = False
            elif app.is_serial and holds_request and _calls_function(connection, app):
                is_placed = self._queue(connection)
            else:
                is_placed = self._pass_to_worker(connection, app)
            if not is_placed:
                self._poller.rearm(connection.socket.fileno())

    def _queue(self, connection: Connection) -> bool:
        """Leaves a request for the main thread, unless that has gone back to the poller."""
        with self._queue_lock:
            if self._waiting:
                return False
            connection.waited = True
            self._decline_at.pop(connection, None)
            if _may_be_declined(connection):
                self._decline_at[connection] = monotonic() + DECLINE_AFTER_SECONDS
            self._queued.append(connection)
            return True

    def _decline_overdue(self, app: Host) -> None:
        for connection in [each for each, due in self._decline_at.items() if due <= monotonic()]:
            del self._decline_at[connection]
            with self._queue_lock:
                if connection not in self._queued:
                    continue
                connection.must_decline = True
                if self._pass_to_worker(connection, app):
                    self._queued.remove(connection)
                else:
                    connection.must_decline = False

    def _pass_to_worker(self, connection: Connection, app: Host) -> bool:
        if self._spare_workers:
            self._spare_workers.pop().put(connection)
            return True
        try:
            start_new_thread(self._run_worker, (connection, app))
        except RuntimeError:
            sleep(ACCEPT_PAUSE)  # The system has no thread to give, until a request ends.
            return False
        return True

    def _run_worker(self, connection: Connection, app: Host) -> None:
        inbox: SimpleQueue[Connection] = SimpleQueue()
        while True:
            self._serve_connection(connection, app, lambda _: None)
            if len(self._spare_workers) >= SPARE_WORKERS:
                return
            self._spare_workers.append(inbox)
            connection = inbox.get()


def _calls_function(connection: Connection, app: Host) -> bool:
    """Whether a whole request head has arrived, other than a health check, which must not wait."""
    start = connection.peek()
    is_health_check = start.startswith((b"GET /healthz ", b"GET /healthz?")) and not app.has_application
    return b"\r\n\r\n" in start and not is_health_check


def _may_be_declined(connection: Connection) -> bool:
    return b"\r\nX-Fissile-May-Decline: " in connection.peek().partition(b"\r\n\r\n")[0]
