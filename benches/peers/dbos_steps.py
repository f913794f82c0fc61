"""Measures DBOS's workflows of no-op steps, and prints the result as JSON.

    dbos_steps.py DATABASE_URL latency PAIRS
    dbos_steps.py DATABASE_URL rates CLIENTS SECONDS

The first gives pairs of seconds, for one step and for ten. The second gives the three-step runs finished each second,
for each way to start them. Its clients are spread over two processes, so that DBOS can use two cores. They
call workflows in their own process, which needs no polling. A queue would only add to that work.
"""

import asyncio
import json
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from dbos import DBOS
from dbos_queue import POOL_SIZE

PROCESSES = 2
STEPS = 3
WARM_UP_SECONDS = 1


@DBOS.step()
def noop() -> None:
    pass


@DBOS.step()
async def noop_async() -> None:
    pass


@DBOS.workflow()
def workflow(steps: int) -> None:
    for _ in range(steps):
        noop()


@DBOS.workflow()
async def workflow_async(steps: int) -> None:
    for _ in range(steps):
        await noop_async()


def launch(url: str, executor: str) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "sys_db_pool_size": POOL_SIZE,
            # A process that starts takes up the unfinished runs of its executor, so each needs its own.
            "executor_id": executor,
            "log_level": "ERROR",
            "enable_otlp": False,
        }
    )
    DBOS.launch()


def seconds_for(steps: int) -> float:
    began = time.monotonic()
    workflow(steps)
    return time.monotonic() - began


def in_threads(clients: int, deadline: float) -> list[float]:
    """Each client makes one run after another. Returns the times at which they ended."""
    ends = []

    def client(_: int) -> None:
        while time.monotonic() < deadline:
            workflow(STEPS)
            ends.append(time.monotonic())

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(client, range(clients)))
    return ends


def as_coroutines(clients: int, deadline: float) -> list[float]:
    ends = []

    async def client() -> None:
        while time.monotonic() < deadline:
            await workflow_async(STEPS)
            ends.append(time.monotonic())

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(all_clients())
    return ends


WAYS = {"in threads": in_threads, "as coroutines": as_coroutines}


def rate_of_one_process(url: str, index: int, way: str, clients: int, seconds: float, ready: Barrier) -> float:
    launch(url, f"{way} {index}")
    ready.wait(timeout=120)
    began = time.monotonic() + WARM_UP_SECONDS
    ends = WAYS[way](clients, began + seconds)
    DBOS.destroy()
    return sum(began < end <= began + seconds for end in ends) / seconds


def rate(url: str, way: str, clients: int, seconds: float) -> float:
    with multiprocessing.Manager() as manager, multiprocessing.Pool(PROCESSES) as pool:
        ready = manager.Barrier(PROCESSES)
        shares = [(url, index, way, clients // PROCESSES, seconds, ready) for index in range(PROCESSES)]
        return sum(pool.starmap(rate_of_one_process, shares, chunksize=1))


def main() -> None:
    url, measure, *numbers = sys.argv[1:]
    if measure == "latency":
        launch(url, "latency")
        print(json.dumps([(seconds_for(1), seconds_for(10)) for _ in range(int(numbers[0]))]))
        DBOS.destroy()
    else:
        print(json.dumps({way: rate(url, way, int(numbers[0]), float(numbers[1])) for way in WAYS}))


if __name__ == "__main__":
    main()
