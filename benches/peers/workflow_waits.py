"""What waiting runs cost, and how long a large Map takes, on both stores."""

import json
import statistics
import time

import postgres
import process_tree
from durable_work import milliseconds
from processes import Stage, cpu_seconds, memory_kb, wait_for
from workflow_platform import NOOP_TASK, WorkflowPlatform, post

# Half of them wait for a signal, and half for a day.
RUNS = 100_000
SIGNALS = 20
SETTLE_SECONDS = 5
IDLE_SECONDS = 30
MAP_ITEMS = 10_000

TIMES_A_SIGNAL = """
import time
import fissile
from flask import request
def main():
    run = request.get_json()
    began = time.monotonic()
    fissile.workflows.signal(run, "go")
    fissile.workflows.wait(run)
    return str(time.monotonic() - began)
"""


def create_workflows(platform: WorkflowPlatform) -> None:
    platform.create("signal", "python", TIMES_A_SIGNAL)
    platform.run("route create --name send --url /send --method POST --function signal")
    platform.create_workflow("signalled", {"wait": {"type": "Wait", "signal": "go", "end": True}}, "async")
    platform.create_workflow("timed", {"wait": {"type": "Wait", "duration": "24h", "end": True}}, "async")
    branch = {"startAt": "item", "states": {"item": {**NOOP_TASK, "end": True}}}
    platform.create_workflow("map", {"each": {"type": "Map", "itemsPath": "$", "branches": [branch], "end": True}})
    platform.wait_until_ready("python")


def start_runs(platform: WorkflowPlatform, workflow: str, count: int) -> list[str]:
    connection = platform.connect()
    return [post(connection, f"/{workflow}", {}, 202)["runId"] for _ in range(count)]


def seconds_to_end(platform: WorkflowPlatform, runs: list[str]) -> float:
    """The median time from sending a signal to seeing that its run has ended."""
    connection = platform.connect()
    before = platform.succeeded_runs("signalled")
    median = float(statistics.median(post(connection, "/send", run) for run in runs))
    wait_for("the runs to succeed", lambda: platform.succeeded_runs("signalled") == before + len(runs))
    return median


def memory(platform: WorkflowPlatform) -> str:
    resident, anonymous, peak = (memory_kb(platform.pid, field) // 1024 for field in ("VmRSS", "RssAnon", "VmHWM"))
    return f"{resident} MB ({anonymous} MB anonymous, {peak} MB at the peak)"


def fill(platform: WorkflowPlatform) -> list[str]:
    """Starts all the runs, and returns the ids of the oldest that wait for a signal."""
    seconds_to_end(platform, start_runs(platform, "signalled", SIGNALS))
    before = memory(platform)

    began = time.monotonic()
    oldest = start_runs(platform, "signalled", SIGNALS)
    for workflow, count in (("signalled", RUNS // 2 - SIGNALS), ("timed", RUNS // 2 - 1)):
        assert platform.load(workflow, f"-n{count}") == count
    # Runs get their first turn in the order of their starts.
    [newest] = start_runs(platform, "timed", 1)
    describe = f"workflow runs describe --name {newest} -o json"
    wait_for("the runs to wait", lambda: "state" in json.loads(platform.run(describe)), pause=0.5)
    print(f"{platform.name}: {before} before {RUNS} runs, which start in {time.monotonic() - began:.0f} s", flush=True)
    return oldest


def seconds_for_map(platform: WorkflowPlatform, items: int) -> float:
    began = time.monotonic()
    output = post(platform.connect(), "/map", list(range(items)))
    assert output == [None] * items
    return time.monotonic() - began


def run(stage: Stage) -> None:
    database = postgres.start(stage)
    platforms = [WorkflowPlatform(stage, None), WorkflowPlatform(stage, database.url)]
    for platform in platforms:
        create_workflows(platform)
    oldest_runs = [fill(platform) for platform in platforms]

    time.sleep(SETTLE_SECONDS)
    daemons_before = [cpu_seconds(platform.pid) for platform in platforms]
    database_before = process_tree.cpu_seconds(database.pid)
    time.sleep(IDLE_SECONDS)
    for platform, before in zip(platforms, daemons_before, strict=True):
        spent = milliseconds(cpu_seconds(platform.pid) - before)
        print(f"{platform.name}: {memory(platform)} while they wait, and {spent} of CPU in {IDLE_SECONDS} idle seconds")
    spent = milliseconds(process_tree.cpu_seconds(database.pid) - database_before)
    print(f"PostgreSQL's own processes: {spent} of CPU in that time, with any vacuum that the starts have caused")

    for platform, oldest in zip(platforms, oldest_runs, strict=True):
        runs = platform.objects("workflow runs list --limit 0")
        assert sum(run["phase"] == "Running" for run in runs) == RUNS
        print(f"{platform.name}: a signal ends one of them in {milliseconds(seconds_to_end(platform, oldest))}")
        seconds_for_map(platform, MAP_ITEMS // 20)  # Warms up.
        print(f"{platform.name}: a Map of {MAP_ITEMS} items takes {seconds_for_map(platform, MAP_ITEMS):.1f} s")
