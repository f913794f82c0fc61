"""Bursts that need many new instances at once, on `fissile up` with default settings."""

import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

import interpreters
import process_tree
from cold import CODE, Platform, request
from processes import Stage, call, wait_for

FUNCTIONS = 50
PANDAS_REQUESTS = 20
PANDAS_SECONDS = 2
PANDAS_CODE = f"""\
import time
import pandas
def main():
    time.sleep({PANDAS_SECONDS})
    return pandas.__version__
"""


@dataclass
class Burst:
    seconds: float
    megabytes_per_instance: float


def seconds_to_answer(platform: Platform, names: list[str]) -> float:
    """Calls these functions at once, and exits unless every call succeeds."""
    with ExitStack() as stack:
        start = time.perf_counter()
        callers = [stack.enter_context(call(platform.port, request(name))) for name in names]
        for name, caller in zip(names, callers):
            response = caller.recv(4096)
            if not response.startswith(b"HTTP/1.1 200"):
                sys.exit(f"{name} answered {response!r}")
        return time.perf_counter() - start


def cold_functions(stage: Stage, language: str) -> Burst:
    """Has a platform of its own, so that no earlier round's instances count or share their pages."""
    image, code = CODE[language]
    names = [f"cold-{index}" for index in range(FUNCTIONS)]
    with Stage(stage.binaries) as own_stage:
        platform = Platform(own_stage)
        platform.run(f"env create --name {language} --image {image}")
        for name in names:
            platform.create(name, language, code.replace("hello", name))
        platform.wait_until_ready(language)
        instances_before = len(platform.pods(language))
        megabytes_before = process_tree.pss_megabytes(platform.pid)

        seconds = seconds_to_answer(platform, names)

        platform.wait_until_ready(language)
        added_instances = len(platform.pods(language)) - instances_before
        added_megabytes = process_tree.pss_megabytes(platform.pid) - megabytes_before
        return Burst(seconds, added_megabytes / added_instances)


def median_seconds(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def report(label: str, bursts: list[Burst]) -> None:
    seconds = median_seconds([burst.seconds for burst in bursts])
    megabytes = statistics.median(burst.megabytes_per_instance for burst in bursts)
    print(
        f"{FUNCTIONS} cold {label} functions at once: all answered in {seconds}; {megabytes:.1f} MB (Pss) an instance"
    )


def python(stage: Stage, rounds: int) -> None:
    report("Python", [cold_functions(stage, "python") for _ in range(rounds)])


def node(stage: Stage, rounds: int) -> None:
    """Each ratio is within one round, so that a slow minute slows both sides."""
    bursts = []
    empty = []
    servers = []
    for _ in range(rounds):
        empty.append(interpreters.seconds_for_empty_nodes(FUNCTIONS))
        servers.append(interpreters.seconds_for_node_servers(FUNCTIONS))
        bursts.append(cold_functions(stage, "node"))
    report("Node.js", bursts)
    yardsticks = {'`node -e ""` to start and exit': empty, "bare node:http servers to start and answer once": servers}
    for label, times in yardsticks.items():
        ratio = statistics.median(burst.seconds / seconds for burst, seconds in zip(bursts, times))
        print(f"That is {ratio:.2f} times the {median_seconds(times)} for {FUNCTIONS} {label}")


def pandas(stage: Stage, rounds: int) -> None:
    """The package is built once, and each round has a new function of it."""
    platform = Platform(stage)
    platform.run("env create --name python --image fission/python-env --builder fission/python-builder")
    code = stage.write("app.py", PANDAS_CODE)
    requirements = stage.write("requirements.txt", "pandas\n")
    platform.run(f"package create --name pandas --env python --src {code} {requirements} --wait")
    times = [pandas_round(platform, f"pandas-{index}") for index in range(rounds)]
    requests = f"{PANDAS_REQUESTS} requests of {PANDAS_SECONDS} s at once"
    print(f"{requests} to a function that imports pandas and has run once: all answered in {median_seconds(times)}")


def pandas_round(platform: Platform, name: str) -> float:
    platform.run(f"function create --name {name} --pkg pandas --entrypoint app.main")
    platform.run(f"route create --name {name} --function {name} --url /{name}")
    platform.wait_until_ready("python")
    seconds_to_answer(platform, [name])
    platform.wait_until_ready("python")

    seconds = seconds_to_answer(platform, [name] * PANDAS_REQUESTS)

    platform.run(f"route delete --name {name}")
    platform.run(f"function delete --name {name}")
    wait_for(f"the instances of {name} to stop", lambda: platform.has_only_pool("python"), pause=0.2)
    return seconds


def run(stage: Stage, rounds: int) -> None:
    python(stage, rounds)
    node(stage, rounds)
    pandas(stage, rounds)
