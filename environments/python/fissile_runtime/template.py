"""Forks instances for the daemon, and sees to it that nothing an instance starts outlives it.

The daemon opens a connection for each instance, and sends one line of JSON with two descriptors: the
socket to serve on, and the pipe for output. The instance answers `started <pid>`, and the template
`exited <code>`. When the daemon closes the connection, the instance is stopped.

The template runs none of a function's own code, and is given none of its secret files. Only one that serves
a single function has that function's variables.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import select
import signal
import socket
import time
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

from . import forking, sandbox

if TYPE_CHECKING:
    from .preloaded_package import PreloadedPackage

# Time for an instance to flush its output and run its exit handlers.
GRACE_SECONDS = 0.5
REQUEST_BYTES = 1 << 16
# The daemon's connections are kept from this descriptor up, so that a fork closes them in one call.
FIRST_CONNECTION_FD = 128
# Linux has ignored this limit since 2.4.25, and a process passes it on through fork, exec and setsid. So
# each instance sets it to its own id, and an orphan that the template inherits still says whose it is.
RLIMIT_LOCKS = 10
CANNOT_START = 127


class ForkRequest(NamedTuple):
    text: bytes
    listener: int
    output: int


class Template:
    def __init__(self, listener: socket.socket, preloaded: PreloadedPackage | None) -> None:
        self._listener = listener
        self._preloaded = preloaded
        self._signals = forking.Signals()
        self._epoll = select.epoll()
        self._epoll.register(listener, select.EPOLLIN)
        self._epoll.register(self._signals.fd, select.EPOLLIN)
        self._connection_of: dict[int, int] = {}
        self._instance_on: dict[int, int] = {}
        self._highest_fd = FIRST_CONNECTION_FD
        # When to kill each instance that has been told to stop. The earliest comes first.
        self._deadlines: dict[int, float] = {}
        self._stopping = False
        sandbox.inherit_orphans()

    def run(self) -> socket.socket:
        """Never returns in the template. In each instance, returns the socket to serve on."""
        while not self._stopping or forking.has_children():
            # One event at a time, since handling it may close and reuse the next one's descriptor.
            for fd, _ in self._epoll.poll(self._kill_overdue(), 1):
                if fd == self._signals.fd:
                    self._handle_signals()
                elif fd in self._instance_on:
                    self._stop(self._instance_on[fd])
                elif (listener := self._accept_request()) is not None:
                    return listener
        os._exit(0)

    def _accept_request(self) -> socket.socket | None:
        accepted, _ = self._listener.accept()
        with accepted:
            request = _read_request(accepted)
            if request is None:
                return None
            try:
                connection = fcntl.fcntl(accepted, fcntl.F_DUPFD_CLOEXEC, FIRST_CONNECTION_FD)
                self._highest_fd = max(self._highest_fd, connection)
                pid = self._fork(connection)
            except OSError as error:
                _send(request.output, f"can't fork an instance: {error}")
                _send(accepted.fileno(), f"exited {CANNOT_START}")
                pid = None
            if pid == 0:
                return self._become_instance(request, accepted)
        os.close(request.listener)
        os.close(request.output)
        return None

    def _fork(self, connection: int) -> int:
        try:
            pid = self._signals.fork()
        except OSError:
            os.close(connection)
            raise
        if pid:
            self._connection_of[pid] = connection
            self._instance_on[connection] = pid
            self._epoll.register(connection, select.EPOLLRDHUP | select.EPOLLONESHOT)
        return pid

    def _become_instance(self, request: ForkRequest, daemon: socket.socket) -> socket.socket:
        try:
            os.dup2(request.output, 1)
            os.dup2(request.output, 2)
            os.close(request.output)
            self._epoll.close()
            self._listener.close()
            os.closerange(FIRST_CONNECTION_FD, self._highest_fd + 1)
            resource.setrlimit(RLIMIT_LOCKS, (os.getpid(), resource.getrlimit(RLIMIT_LOCKS)[1]))
            settings = json.loads(request.text)
            _apply_settings(settings)
            if settings["check_package"]:
                self._exit_unless_package_suits()
            os.set_inheritable(request.listener, False)
            listener = socket.socket(fileno=request.listener)
        except BaseException:
            traceback.print_exc()
            os._exit(CANNOT_START)
        _send(daemon.fileno(), f"started {os.getpid()}")
        return listener

    def _exit_unless_package_suits(self) -> None:
        if self._preloaded is not None and (difference := self._preloaded.difference()):
            print(difference)
            os._exit(CANNOT_START)

    def _stop(self, pid: int) -> None:
        if pid not in self._deadlines:
            os.kill(pid, signal.SIGTERM)
            self._deadlines[pid] = time.monotonic() + GRACE_SECONDS

    def _kill_overdue(self) -> float | None:
        """Gives the seconds until the next deadline, if there is one."""
        while self._deadlines:
            pid, deadline = next(iter(self._deadlines.items()))
            if (left := deadline - time.monotonic()) > 0:
                return left
            os.kill(pid, signal.SIGKILL)
            del self._deadlines[pid]
        return None

    def _handle_signals(self) -> None:
        if self._signals.told_to_stop() and not self._stopping:
            self._stopping = True
            self._epoll.unregister(self._listener)
            for pid in self._connection_of:
                self._stop(pid)

        reports = []
        for pid, code in forking.ended_children():
            if (connection := self._connection_of.pop(pid, None)) is not None:
                del self._instance_on[connection]
                self._deadlines.pop(pid, None)
                forking.kill_group(pid)
                reports.append((connection, code))
        self._kill_leftovers()
        for connection, code in reports:
            _send(connection, f"exited {code}")
            # A fork that has yet to close its copy would keep the registration alive.
            self._epoll.unregister(connection)
            os.close(connection)

    def _kill_leftovers(self) -> None:
        """Kills the orphans of instances that have ended. Each death brings the next generation here."""
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if pid in self._connection_of:
                continue
            try:
                # This fails unless it is a child, whose id can't be reused before it is collected.
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if resource.prlimit(pid, RLIMIT_LOCKS)[0] not in self._connection_of:
                    os.kill(pid, signal.SIGKILL)
            except OSError:
                continue


def _read_request(connection: socket.socket) -> ForkRequest | None:
    """Gives None if the daemon only wanted to know that the template listens, or has gone."""
    text, fds, _, _ = socket.recv_fds(connection, REQUEST_BYTES, 2)
    while text and not text.endswith(b"\n") and (more := connection.recv(REQUEST_BYTES)):
        text += more
    if len(fds) == 2 and text.endswith(b"\n"):
        return ForkRequest(text, *fds)
    for fd in fds:
        os.close(fd)
    return None


def _apply_settings(request: dict[str, Any]) -> None:
    if request["sandbox"] is not None:
        sandbox.enter(request["sandbox"])
    os.chdir(request["start_in"])
    os.environ.update(request["variables"])


def _send(fd: int, line: str) -> None:
    # The daemon may have gone.
    with contextlib.suppress(OSError):
        os.write(fd, f"{line}\n".encode())
