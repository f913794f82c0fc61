"""Temporal's development server on loopback, with a database file, for one benchmark."""

import socket

import tools
from processes import Stage, free_port, wait_for

SERVER = "temporalio-cli==1.7.0"
SDK = "temporalio==1.38.0"

SETTINGS = {
    # A shard reads each of its queues at most 20 times a second by default, and this server has one shard. A step
    # needs up to two reads, so the default would be measured in place of Temporal.
    "history.transferProcessorMaxPollRPS": "10000",
    "history.timerProcessorMaxPollRPS": "10000",
    "history.visibilityProcessorMaxPollRPS": "10000",
    # The worker gets an activity in the answer to its workflow's task, with no trip through the task queue.
    "system.enableActivityEagerExecution": "true",
    # One partition spares a single worker the forwarding between four.
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    "frontend.enableServerVersionCheck": "false",
}
# One sync for each commit. SQLite's default journal takes several.
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")


def start(stage: Stage) -> str:
    """Returns the server's address."""
    port = free_port()
    flags = ["--headless", "--ip=127.0.0.1", f"--port={port}", "--db-filename=temporal.db", "--log-level=never"]
    flags += [f"--dynamic-config-value={name}={value}" for name, value in SETTINGS.items()]
    flags += [f"--sqlite-pragma={pragma}" for pragma in PRAGMAS]
    stage.start([tools.conda_program(SERVER, "temporal"), "server", "start-dev", *flags], None)

    def is_listening() -> bool:
        with socket.create_connection(("127.0.0.1", port)):
            return True

    wait_for("Temporal", is_listening)
    return f"127.0.0.1:{port}"
