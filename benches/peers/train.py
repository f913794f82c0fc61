#!/usr/bin/env python3
"""Runs every workload through an instrumented router, which writes its profile when it stops."""

import argparse
from pathlib import Path

import paired
import proxies
from processes import Stage
from workloads import all_workloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("router", type=Path, help="the instrumented fissile-router")
    parser.add_argument("binaries", type=Path, help="the folder of bench-backend, bench-feed and bench-streams")
    args = parser.parse_args()

    with Stage(args.binaries.resolve()) as stage:
        router = proxies.fissile(stage, proxies.backend(stage), executable=args.router.resolve())
        for name, load in all_workloads(stage).items():
            print(f"{name}: {paired.served(paired.start(load(router)))}", flush=True)
        router.process.terminate()
        router.process.wait()


if __name__ == "__main__":
    main()
