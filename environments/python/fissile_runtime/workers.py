"""Serves one function with several one-request workers, which it forks as requests call for them.

This process runs none of the function's code. It keeps the connections, and lends one to an idle worker
for each request. So a connection that the router keeps open holds no worker between requests.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import time
from collections import deque
from http import HTTPStatus

from . import forking, shutdown, worker
from .host import Host, WorkersRequest
from .poller import has_ended

IDLE_SECONDS = 60
LEAST_LOAD_SECONDS = 120
MAX_LOADING = 16
# If the first worker takes this much CPU to load, the function's dependencies are imported here.
SLOW_LOAD_SECONDS = 0.05
PEEK_BYTES = 1 << 14
ACCEPT_PAUSE = 0.05
TICK_SECONDS = 0.25

_REQUEST = select.EPOLLIN | select.EPOLLONESHOT
_HANG_UP = select.EPOLLRDHUP | select.EPOLLONESHOT


class Worker:
    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid = pid
        self.channel = channel
        # When it began to load, to serve its request, or to be idle.
        self.since = time.monotonic()
        self.loaded = False
        self.connection: socket.socket | None = None
        self.caller_left = False


class Pool:
    def __init__(self, listener: socket.socket, host: Host, request: WorkersRequest) -> None:
        self._listener = listener
        self._host = host
        self._request = request
        # The connection that asked for the workers, until the first worker has loaded or has failed to.
        self._requester: socket.socket | None = request.connection
        self._signals = forking.Signals()
        self._epoll = select.epoll()
        self._epoll.register(listener, select.EPOLLIN)
        self._epoll.register(self._signals.fd, select.EPOLLIN)
        self._connections: dict[int, socket.socket] = {}
        self._waiting: deque[socket.socket] = deque()
        # By the descriptor of its channel.
        self._workers: dict[int, Worker] = {}
        # The last one is used first, which lets the others reach their idle limit.
        self._idle: list[Worker] = []
        # All WebSockets go to one worker beside the others, so that each sees the rest in `clients`.
        self._websockets: Worker | None = None
        self._takes_websockets = False
        self._is_application = False
        self._should_preload = False
        # How long the workers may take to end after SIGTERM.
        self._exit_seconds: float = shutdown.EXIT_SECONDS

    def run(self) -> None:
        self._fork()
        next_tick = 0.0
        while True:
            needs_ticks = len(self._workers) > len(self._idle) or len(self._workers) > 1
            # One event at a time, since handling it may close and reuse the next one's descriptor.
            timeout = TICK_SECONDS if needs_ticks else None
            events = self._epoll.poll(0 if self._needs_worker() else timeout, 1)
            for fd, _ in events:
                self._handle(fd)
            while self._waiting and self._idle:
                self._assign(self._idle.pop(), self._waiting.popleft())
            # A worker may just have finished, so its message is read before another is made.
            if not events and self._needs_worker():
                self._add_worker()
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                self._end_overdue_workers(now)

    def _handle(self, fd: int) -> None:
        if fd in self._workers:
            self._read_message(self._workers[fd])
        elif fd in self._connections:
            self._dispatch(self._connections[fd])
        elif fd == self._signals.fd:
            self._handle_signals()
        else:
            self._accept()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except BlockingIOError:
            return
        except OSError:
            time.sleep(ACCEPT_PAUSE)  # Most likely out of descriptors, until a request ends.
            return
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections[connection.fileno()] = connection
        self._epoll.register(connection, _REQUEST)

    def _dispatch(self, connection: socket.socket) -> None:
        """Decides who serves a connection's next request, without consuming it."""
        for serving in self._workers.values():
            if serving.connection is connection:
                serving.caller_left = True
                return
        start = _peek(connection)
        if not start:
            self._close(connection)
        elif start.startswith(b"GET /healthz ") and not self._is_application:
            self._answer(connection, HTTPStatus.OK, "")
        elif self._takes_websockets and b"\r\nupgrade: websocket" in start.partition(b"\r\n\r\n")[0].lower():
            self._hand_over_websocket(connection)
        else:
            self._waiting.append(connection)

    def _assign(self, idle: Worker, connection: socket.socket) -> None:
        if has_ended(connection.fileno()):
            self._close(connection)  # The caller left while its request waited.
            self._idle.append(idle)
            return
        try:
            socket.send_fds(idle.channel, [worker.SERVE], [connection.fileno()])
        except OSError:
            self._waiting.appendleft(connection)  # The worker has died, and is about to be collected.
            return
        idle.connection = connection
        idle.caller_left = False
        idle.since = time.monotonic()
        self._epoll.modify(connection, _HANG_UP)

    def _hand_over_websocket(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            self._websockets = self._websockets or self._fork()
            socket.send_fds(self._websockets.channel, [worker.SERVE_ON_THREAD], [connection.fileno()])
        self._close(connection)

    def _read_message(self, sender: Worker) -> None:
        message = b""
        with contextlib.suppress(OSError):
            message = sender.channel.recv(worker.MESSAGE_BYTES, socket.MSG_DONTWAIT)
        if not message:
            # It has ended, and SIGCHLD will say how. Until then its channel must not wake the loop.
            self._epoll.modify(sender.channel, select.EPOLLONESHOT)
        elif not sender.loaded:
            self._handle_load_report(sender, worker.LoadReport.decode(message))
        elif sender.connection is not None:
            if message == worker.KEEP:
                self._epoll.modify(sender.connection, _REQUEST)
            else:
                self._close(sender.connection)
            self._mark_idle(sender)

    def _handle_load_report(self, sender: Worker, report: worker.LoadReport) -> None:
        if report.error:
            self._remove(sender, report.error)
            return
        sender.loaded = True
        if sender is not self._websockets:
            self._mark_idle(sender)
        if self._requester is not None:
            self._takes_websockets = report.takes_websockets
            self._is_application = report.is_application
            self._should_preload = report.cpu_seconds >= SLOW_LOAD_SECONDS
            if report.is_asgi:
                self._exit_seconds += shutdown.finish_seconds(self._request.environ)
            self._answer_requester(HTTPStatus.OK, "")

    def _mark_idle(self, idle: Worker) -> None:
        idle.connection = None
        idle.since = time.monotonic()
        self._idle.append(idle)

    def _needs_worker(self) -> bool:
        if not self._waiting:
            return False
        workers = [each for each in self._workers.values() if each is not self._websockets]
        loading = sum(not each.loaded for each in workers)
        return loading < min(len(self._waiting), MAX_LOADING) and len(workers) < self._request.workers

    def _add_worker(self) -> None:
        if self._should_preload:
            # Not imported sooner, since that would add to every pod's cold start.
            from .preload import preload

            self._should_preload = False
            _, summary = preload(self._request.package, self._request.entry_point)
            print(f"For further workers: {summary}")
        try:
            self._fork()
        except OSError as error:
            self._answer(self._waiting.popleft(), HTTPStatus.SERVICE_UNAVAILABLE, f"can't fork a worker: {error}")

    def _fork(self) -> Worker:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            pid = self._signals.fork()
            if pid == 0:
                self._epoll.close()
                channels = [each.channel for each in self._workers.values()]
                connections = [self._request.connection, *self._connections.values()]
                for inherited in (ours, self._listener, *channels, *connections):
                    inherited.close()
                worker.run(theirs, self._host, self._request)
        self._workers[ours.fileno()] = forked = Worker(pid, ours)
        self._epoll.register(ours, select.EPOLLIN)
        return forked

    def _end_overdue_workers(self, now: float) -> None:
        timeout = self._request.timeout_seconds
        for each in list(self._workers.values()):
            if each.caller_left and each.connection is not None and now - each.since >= timeout:
                print(f"Worker {each.pid} is ended, since its request has timed out")
                forking.kill_group(each.pid)
            elif not each.loaded and self._requester is None and now - each.since >= max(timeout, LEAST_LOAD_SECONDS):
                forking.kill_group(each.pid)
        while len(self._idle) > 1 and now - self._idle[0].since >= IDLE_SECONDS:
            os.kill(self._idle.pop(0).pid, signal.SIGTERM)

    def _handle_signals(self) -> None:
        if self._signals.told_to_stop():
            self._exit()
        for pid, code in forking.ended_children():
            for ended in [each for each in self._workers.values() if each.pid == pid]:
                forking.kill_group(pid)
                # Its last message may still be unread: why it didn't load, or that its request is done.
                self._read_message(ended)
                if ended in self._workers.values():
                    self._remove(ended, f"the worker exited with code {code} while loading the function")

    def _remove(self, ended: Worker, load_error: str) -> None:
        del self._workers[ended.channel.fileno()]
        self._epoll.unregister(ended.channel)
        ended.channel.close()
        if ended in self._idle:
            self._idle.remove(ended)
        if ended.connection is not None:
            self._close(ended.connection)
        if ended is self._websockets:
            self._websockets = None
        elif not ended.loaded and self._requester is not None:
            self._answer_requester(HTTPStatus.INTERNAL_SERVER_ERROR, load_error)
        elif not ended.loaded and self._waiting:
            # Each failure costs one request, so a function that no longer loads is not forked for ever.
            self._answer(self._waiting.popleft(), HTTPStatus.INTERNAL_SERVER_ERROR, "the function failed to load")

    def _exit(self) -> None:
        running = {each.pid for each in self._workers.values()}
        for pid in running:
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + self._exit_seconds
        while running and time.monotonic() < deadline:
            time.sleep(0.01)
            running -= {pid for pid, _ in forking.ended_children()}
        for pid in running:
            forking.kill_group(pid)
        os._exit(0)

    def _answer_requester(self, status: HTTPStatus, text: str) -> None:
        _reply(self._request.connection, status, text)
        self._request.connection.close()
        self._requester = None

    def _answer(self, connection: socket.socket, status: HTTPStatus, text: str) -> None:
        _reply(connection, status, text)
        self._close(connection)

    def _close(self, connection: socket.socket) -> None:
        del self._connections[connection.fileno()]
        # A worker may have a copy, which would keep the registration alive.
        self._epoll.unregister(connection)
        connection.close()


def _peek(connection: socket.socket) -> bytes:
    try:
        return connection.recv(PEEK_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError:
        return b""


def _reply(connection: socket.socket, status: HTTPStatus, text: str) -> None:
    body = text.encode(errors="replace")
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    # Closing a socket that has unread data would discard the reply too.
    with contextlib.suppress(OSError):
        connection.recv(PEEK_BYTES, socket.MSG_DONTWAIT)
    with contextlib.suppress(OSError):
        connection.send(head.encode() + body, socket.MSG_DONTWAIT)
