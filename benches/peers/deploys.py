"""Updates and rollbacks under steady load, and the cost of an alias, on `fissile up`."""

import http.client
import os
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import paired
from cold import CODE, Platform
from processes import PROXY_CORE, Stage, wait_for

CALLERS = 4
PAUSE_SECONDS = 0.002
SLOW_IMPORT = "import time\ntime.sleep(2)\n"


@dataclass
class Call:
    sent: float
    seconds: float
    status: int
    body: str


def python(answer: str, prelude: str = "") -> str:
    return f"{prelude}def main():\n    return {answer!r}\n"


def node(answer: str) -> str:
    return f"module.exports = async () => ({{ status: 200, body: {answer!r} }});\n"


@contextmanager
def steady_load(platform: Platform, path: str) -> Iterator[list[Call]]:
    """Callers that each send one request after another. The list fills as they are answered."""
    calls: list[Call] = []
    finished = threading.Event()

    def call_until_finished() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", platform.port, timeout=120)
        while not finished.wait(PAUSE_SECONDS):
            sent = time.monotonic()
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read().decode()
            calls.append(Call(sent, time.monotonic() - sent, response.status, body))

    callers = [threading.Thread(target=call_until_finished) for _ in range(CALLERS)]
    for caller in callers:
        caller.start()
    try:
        # The function scales out in this time, and those waits are no update's doing.
        time.sleep(3)
        calls.clear()
        yield calls
    finally:
        finished.set()
        for caller in callers:
            caller.join()


def summary(calls: list[Call]) -> str:
    failed = sum(call.status != 200 for call in calls)
    slowest = max(call.seconds for call in calls)
    return f"{failed} of {len(calls)} requests failed, and the slowest took {slowest * 1000:.0f} ms"


def wait_for_answer(calls: list[Call], body: str) -> None:
    wait_for(f"the answer {body}", lambda: [call.body for call in calls[-20:]] == [body] * 20)


def update(platform: Platform, name: str, code: str) -> None:
    platform.run(f"function update --name {name} --code {platform.stage.write(name, code)}")


def bad_updates(platform: Platform) -> None:
    platform.deploy("updated", "python", python("first"))
    with steady_load(platform, "/updated") as calls:
        time.sleep(3)
        print(f"No update: {summary(calls)}")
        calls.clear()
        update(platform, "updated", python("broken", "import nosuchmodule\n"))
        time.sleep(3)
        print(f"A broken update: {summary(calls)}")
        calls.clear()
        update(platform, "updated", python("slow", SLOW_IMPORT))
        wait_for_answer(calls, "slow")
        print(f"An update that takes 2 s to load: {summary(calls)}", flush=True)


def milliseconds_to_roll_back(platform: Platform, flags: str, calls: list[Call]) -> float:
    """From the start of the command to the sending of the last request that the bad code answers."""
    wait_for_answer(calls, "bad")
    time.sleep(1)
    began = time.monotonic()
    platform.run(f"function rollback {flags}")
    wait_for_answer(calls, "good")
    return (max(call.sent for call in calls if call.body == "bad") - began) * 1000


def report_rollbacks(label: str, times: list[float], calls: list[Call]) -> None:
    figures = f"{statistics.median(times):.0f} ms, at most {max(times):.0f}"
    print(f"Rollback, {label}: {figures}; {summary(calls)}", flush=True)


def rollbacks(platform: Platform, rounds: int) -> None:
    cases = {
        "python": ("python", python("good"), python("bad")),
        "node": ("node", node("good"), node("bad")),
        "slow-python": ("python", python("good", SLOW_IMPORT), python("bad")),
    }
    for name, (environment, good, bad) in cases.items():
        platform.deploy(name, environment, good)
        platform.run(f"function update --name {name} --wait")
        with steady_load(platform, f"/{name}") as calls:
            times = []
            for _ in range(rounds):
                update(platform, name, bad)
                times.append(milliseconds_to_roll_back(platform, f"--name {name}", calls))
            report_rollbacks(name, times, calls)


def alias_rollbacks(platform: Platform, rounds: int) -> None:
    platform.deploy("aliased", "python", python("good", SLOW_IMPORT))
    platform.run("function publish --name aliased")
    update(platform, "aliased", python("bad"))
    platform.run("function publish --name aliased")
    platform.run("alias create --name prod --function aliased --version 1 --wait")
    platform.run("route create --name prod --function aliased --function-alias prod --url /prod")
    with steady_load(platform, "/prod") as calls:
        wait_for_answer(calls, "good")
        calls.clear()
        times = []
        for _ in range(rounds):
            platform.run("alias update --name prod --version 2")
            times.append(milliseconds_to_roll_back(platform, "--name aliased --alias prod", calls))
        report_rollbacks("an alias of slow-python", times, calls)


def alias_cost(stage: Stage, rounds: int) -> None:
    """Two platforms have both routes, and swap them, so that a difference between the two cancels out."""
    proxies = []
    for _ in range(2):
        platform = Platform(stage.enter_context(Stage(stage.binaries)))
        platform.run(f"env create --name node --image {CODE['node'][0]}")
        platform.create("plain", "node", node("hello"))
        platform.run("function update --name plain --requestsperpod 100 --wait")
        platform.run("function publish --name plain")
        platform.run("alias create --name prod --function plain --version 1 --wait")
        platform.run("route create --name alias --function plain --function-alias prod --url /alias")
        for thread in Path(f"/proc/{platform.pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), {int(PROXY_CORE)})
        proxies.append(paired.Proxy("fissile", platform.pid, platform.port, 0, 0))

    def ratio(plain: paired.Proxy, aliased: paired.Proxy) -> float:
        def load(proxy: paired.Proxy) -> list[str]:
            return paired.wrk("/alias" if proxy is aliased else "/plain", connections=16)(proxy)

        return paired.compare(plain, aliased, load, rounds).ratio

    ratios = [ratio(proxies[0], proxies[1]), ratio(proxies[1], proxies[0])]
    each = " and ".join(f"{ratio:.3f}" for ratio in ratios)
    print(f"CPU for a request through an alias: {statistics.geometric_mean(ratios):.3f} x a plain route ({each})")


def run(stage: Stage, rounds: int) -> None:
    with Stage(stage.binaries) as own_stage:
        platform = Platform(own_stage)
        for environment, (image, _) in CODE.items():
            platform.run(f"env create --name {environment} --image {image}")
            platform.wait_until_ready(environment)
        bad_updates(platform)
        rollbacks(platform, rounds)
        alias_rollbacks(platform, rounds)
    alias_cost(stage, rounds)
