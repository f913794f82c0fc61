"""Held requests: their memory, how soon they go on, and a minute of overload."""

import resource
import socket
import statistics
import sys
import time
from collections import deque

import proxies
from processes import REQUEST, Stage, call, get, memory_kb, wait_for


def holds(router: proxies.Router, count: int) -> bool:
    lines = get(router.metrics_port, "/metrics")[1].decode().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("fissile_function_held_requests")) == count


def memory(stage: Stage, count: int = 10_000) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    router = proxies.fissile(stage, proxies.backend(stage), "--slots=0")
    before = memory_kb(router.pid)
    callers = [stage.enter_context(call(router.port)) for _ in range(count)]
    wait_for("the queue to fill", lambda: holds(router, count))
    each = (memory_kb(router.pid) - before) / count
    router.grant(8)
    answered = sum(caller.recv(4096).startswith(b"HTTP/1.1 200") for caller in callers)
    print(f"{count} held requests: {each:.1f} KB each; {answered} answered")


def release(stage: Stage) -> None:
    """From the line that makes the feed grant a slot, to the request's arrival at the instance."""
    warm = proxies.fissile(stage, proxies.backend(stage), core=None)
    with socket.create_server(("127.0.0.1", 0)) as instance, call(warm.port, b"") as regular:
        router = proxies.fissile(stage, [instance.getsockname()[1]], "--slots=0", core=None)
        times, trips = [], []
        for _ in range(101):
            with call(router.port) as caller:
                wait_for("the request to be held", lambda: holds(router, 1), pause=0.002)
                start = time.perf_counter()
                router.grant(1)
                with instance.accept()[0] as upstream:
                    upstream.recv(4096)
                    times.append(time.perf_counter() - start)
                    upstream.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
                caller.recv(4096)
                router.grant(0)
            for _ in range(10):
                start = time.perf_counter()
                regular.sendall(REQUEST)
                regular.recv(4096)
                trips.append(time.perf_counter() - start)
            time.sleep(0.02)
    median, trip = statistics.median(times) * 1000, statistics.median(trips) * 1000
    print(f"Endpoint ready to request forwarded, on a new connection: median {median:.2f} ms")
    print(f"That is {median / trip:.1f} warm round trips of {trip:.3f} ms")


def overload(stage: Stage, seconds: int = 60) -> None:
    """2,000 POSTs a second that give up after one second, beside a function that is served."""
    ports = proxies.backend(stage)
    router = proxies.fissile(stage, ports, "--slots=0", f"--neighbour=127.0.0.1:{ports[0]}")
    post = b"POST /bench HTTP/1.1\r\nHost: bench\r\nContent-Length: 1000\r\n\r\n" + b"x" * 1000
    waiting: deque[socket.socket] = deque()
    start, megabytes, errors = time.monotonic(), [], 0
    for tick in range(1, seconds * 100 + 1):
        waiting.extend(call(router.port, post) for _ in range(20))
        while len(waiting) > 2000:
            caller = waiting.popleft()
            # A reset, so that the benchmark doesn't run out of ports.
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, (1).to_bytes(8, sys.byteorder))
            caller.close()
        errors += get(router.port, "/neighbour")[0] != 200
        if tick % 1000 == 0:
            megabytes.append(round(memory_kb(router.pid) / 1024))
        time.sleep(max(0, start + tick / 100 - time.monotonic()))
    for caller in waiting:
        caller.close()
    wait_for("the queue to empty", lambda: holds(router, 0))
    print(f"Overload: {megabytes} MB at 10 s intervals; {errors} of {seconds * 100} calls to a neighbour failed")
