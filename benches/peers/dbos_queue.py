"""Prints how many no-op workflows a DBOS queue accepts and finishes each second.

    dbos_queue.py DATABASE_URL CALLS CLIENTS WORKER_CONCURRENCY

This process is the worker. The clients are threads of another, so that DBOS can use two cores.
"""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier

from dbos import DBOS, DBOSClient

QUEUE = "bench"
# DBOS's default is a second.
POLLING_SECONDS = 0.02
POOL_SIZE = 20


def enqueue(url: str, calls: int, clients: int, ready: Barrier) -> None:
    client = DBOSClient(system_database_url=url, system_database_pool_size=POOL_SIZE)

    def enqueue_one(_: int) -> None:
        client.enqueue({"queue_name": QUEUE, "workflow_name": "noop"})

    ready.wait()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(enqueue_one, range(calls)))


def main() -> None:
    url = sys.argv[1]
    calls, clients, worker_concurrency = map(int, sys.argv[2:])
    runs = threading.Semaphore(0)
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "enable_otlp": False})
    DBOS.workflow(name="noop")(lambda: runs.release())
    DBOS.launch()
    DBOS.register_queue(QUEUE, worker_concurrency=worker_concurrency, polling_interval_sec=POLLING_SECONDS)
    # The worker looks for new queues once a second.
    time.sleep(2)

    processes = multiprocessing.get_context("spawn")
    ready = processes.Barrier(2)
    sender = processes.Process(target=enqueue, args=(url, calls, clients, ready))
    sender.start()
    ready.wait()
    began = time.monotonic()
    for _ in range(calls):
        if not runs.acquire(timeout=60):
            sys.exit("DBOS has stopped running workflows")
    while DBOS.list_workflows(status="PENDING", limit=1):
        time.sleep(POLLING_SECONDS)
    print(calls / (time.monotonic() - began))
    sender.join()
    DBOS.destroy()


if __name__ == "__main__":
    main()
