#!/usr/bin/env python3
"""Benchmarks the router and the local platform. Linux only; needs two cores."""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import access
import applications
import bursts
import cold
import deploys
import durable_work
import embedders
import fleet
import held
import local_trace
import warm
import workflow_steps
import workflow_waits
from processes import Stage
from traces import options


def build() -> Path:
    """Returns the folder of the release binaries."""
    root = Path(__file__).parents[2]
    packages = ["--workspace", "--exclude=fissile-tests"]
    subprocess.run(["cargo", "build", "--release", *packages], cwd=root, check=True)
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1", "--no-deps"], cwd=root)
    return Path(json.loads(metadata)["target_directory"]) / "release"


def main() -> None:
    groups: dict[str, Callable[[Stage], None]] = {
        "peers": lambda stage: warm.peers(stage, args.rounds, args.only, args.chart),
        "access": lambda stage: access.run(stage, args.rounds),
        "workers": lambda stage: warm.workers(stage, args.rounds),
        "embedders": lambda stage: embedders.run(stage, args.rounds),
        "latency": lambda stage: warm.latency(stage, args.rounds),
        "scale": lambda stage: warm.scale(stage, args.rounds),
        "held": held.memory,
        "release": held.release,
        "overload": held.overload,
        "cold": cold.run,
        "bursts": lambda stage: bursts.run(stage, args.rounds),
        "deploys": lambda stage: deploys.run(stage, args.rounds),
        "applications": lambda stage: applications.run(stage, args.rounds),
        "durable": lambda stage: durable_work.run(stage, args.rounds),
        "backlog": durable_work.backlog,
        "workflows": lambda stage: workflow_steps.run(stage, args.rounds),
        "waiting": workflow_waits.run,
        "trace": lambda stage: local_trace.run(stage, schedule, args.waits_chart),
        "fleet": lambda stage: fleet.run(stage, 10_000, 50, 1),
        "shards": lambda stage: fleet.run(stage, 100_000, 1000, 10),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(groups)} (default: all)")
    parser.add_argument("--rounds", type=options.positive, default=5, help="rounds of each comparison or burst")
    parser.add_argument("--only", help="only the peer workloads whose names match this expression")
    parser.add_argument("--chart", type=Path, help="draw the comparison with the peers into this SVG file")
    parser.add_argument("--binaries", type=Path, help="use the programs in this folder instead of building them")
    options.add_to(parser)
    args = parser.parse_args()
    if unknown := set(args.groups) - set(groups):
        parser.error(f"no such group: {', '.join(unknown)}")
    schedule = options.chosen_schedule(parser, args)
    binaries = args.binaries.resolve() if args.binaries else build()
    for group in args.groups or groups:
        with Stage(binaries) as stage:
            groups[group](stage)


if __name__ == "__main__":
    main()
