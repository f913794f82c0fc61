"""What a workflow's steps cost, on both stores and beside Temporal and DBOS, with real syncs."""

import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import postgres
import temporal
import tools
from durable_work import CLIENTS, DBOS, milliseconds, seconds_for_sync
from processes import Stage
from workflow_platform import NOOP_TASK, WorkflowPlatform, post

# Each round times this many pairs of a one-step and a ten-step run, after some that don't count.
PAIRS = 40
WARM_UP_PAIRS = 10
LOAD_SECONDS = 5

Pair = tuple[float, float]


def chain(steps: int) -> dict[str, Any]:
    states: dict[str, Any] = {f"step{step}": {**NOOP_TASK, "next": f"step{step + 1}"} for step in range(1, steps)}
    return {**states, f"step{steps}": {**NOOP_TASK, "end": True}}


def latencies(platform: WorkflowPlatform, pairs: int) -> list[Pair]:
    connection = platform.connect()

    def seconds_for(steps: int) -> float:
        began = time.monotonic()
        post(connection, f"/steps{steps}", {})
        return time.monotonic() - began

    return [(seconds_for(1), seconds_for(10)) for _ in range(pairs)]


def runs_per_second(platform: WorkflowPlatform) -> float:
    before = platform.succeeded_runs("steps3")
    answered = platform.load("steps3", "--warm-up-time=1", f"--duration={LOAD_SECONDS}")
    # h2load takes any 2xx for a success, and a 202 would be a run that has not ended.
    assert platform.succeeded_runs("steps3") - before >= answered
    return answered / LOAD_SECONDS


def run_peer(python: Path, script: str, *arguments: object) -> Any:
    return json.loads(subprocess.check_output([python, Path(__file__).with_name(script), *map(str, arguments)]))


def compare_steps(subjects: dict[str, Callable[[int], list[Pair]]], rounds: int) -> None:
    pairs: dict[str, list[Pair]] = defaultdict(list)
    for _ in range(rounds):
        for name, measure in subjects.items():
            pairs[name] += measure(WARM_UP_PAIRS + PAIRS)[WARM_UP_PAIRS:]
    for name, each in pairs.items():
        step = milliseconds(statistics.median((ten - one) / 9 for one, ten in each))
        one, ten = (milliseconds(statistics.median(times)) for times in zip(*each, strict=True))
        print(f"{name}: each step adds {step}; a run of one step takes {one}, and of ten {ten}", flush=True)


def compare_rates(platforms: list[WorkflowPlatform], dbos: Callable[..., Any], rounds: int) -> None:
    # This starts the instances that so many clients need.
    for platform in platforms:
        runs_per_second(platform)

    rates: dict[str, list[int]] = defaultdict(list)
    for _ in range(rounds):
        for platform in platforms:
            rates[platform.name].append(round(runs_per_second(platform)))
        for way, rate in dbos("rates", CLIENTS, LOAD_SECONDS).items():
            rates[f"DBOS, {way}"].append(round(rate))
    for name, each in rates.items():
        print(f"{name}: {statistics.median(each):.0f} three-step runs finished each second, of {each}", flush=True)


def run(stage: Stage, rounds: int) -> None:
    url = postgres.start(stage).url
    dbos = partial(run_peer, tools.python_with(DBOS), "dbos_steps.py", url)
    temporal_steps = partial(run_peer, tools.python_with(temporal.SDK), "temporal_steps.py")
    platforms = [WorkflowPlatform(stage, None), WorkflowPlatform(stage, url)]
    for platform in platforms:
        for steps in (1, 3, 10):
            platform.create_workflow(f"steps{steps}", chain(steps))
        platform.wait_until_ready("python")

    print(f"One sync of 4 KiB: {milliseconds(seconds_for_sync(stage))}")
    with Stage(stage.binaries) as temporal_stage:
        subjects: dict[str, Callable[[int], list[Pair]]] = {
            **{platform.name: partial(latencies, platform) for platform in platforms},
            "DBOS": partial(dbos, "latency"),
            "Temporal": partial(temporal_steps, temporal.start(temporal_stage)),
        }
        compare_steps(subjects, rounds)
    compare_rates(platforms, dbos, rounds)
