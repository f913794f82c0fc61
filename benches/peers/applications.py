"""How soon an edit of the FastAPI example is served, and how soon a further instance of it answers."""

import itertools
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cold import Platform
from processes import Stage, get, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples/apps/fastapi"
# The example's module that has `app`.
MODULE = "main.py"
PROBE = '\n\n@app.get("/edition/probe")\nasync def edition() -> int:\n    return {edition}\n'
PAUSE_SECONDS = 1


class Project:
    """A copy of the example, with one more path, whose answer tells its edits apart."""

    def __init__(self, platform: Platform, name: str) -> None:
        self.platform = platform
        self.name = name
        self.folder = platform.stage.folder / name
        shutil.copytree(EXAMPLE, self.folder)
        # The name keeps one project from reusing the result of another's build.
        self._source = f"{(self.folder / MODULE).read_text()}# {name}\n"
        self._editions = itertools.count()
        self.save()

    def save(self) -> None:
        self._edition = next(self._editions)
        (self.folder / MODULE).write_text(self._source + PROBE.format(edition=self._edition))

    def is_served(self) -> bool:
        return get(self.platform.port, f"/{self.name}/edition/probe") == (200, str(self._edition).encode())

    def seconds_to_serve_an_edit(self, deploy: Callable[[], object]) -> float:
        time.sleep(PAUSE_SECONDS)
        began = time.monotonic()
        self.save()
        deploy()
        wait_for("the edit", self.is_served, pause=0.005)
        return time.monotonic() - began


def report(label: str, seconds: list[float]) -> None:
    print(f"{label}: {statistics.median(seconds) * 1000:.0f} ms, at most {max(seconds) * 1000:.0f}", flush=True)


def edits(platform: Platform, rounds: int) -> None:
    updated = Project(platform, "updated")
    began = time.monotonic()
    platform.run(f"deploy {updated.folder} --name updated")
    report("The first deploy", [time.monotonic() - began])
    time.sleep(3 * PAUSE_SECONDS)
    for label, command in (
        ("deploy", f"deploy {updated.folder} --name updated"),
        ("function update", f"function update --name updated --src {updated.folder}/* --wait"),
    ):
        times = [updated.seconds_to_serve_an_edit(partial(platform.run, command)) for _ in range(rounds)]
        report(f"An edit, through `{label}`", times)

    watched = Project(platform, "watched")
    dev = [str(platform.stage.binaries / "fissile"), "dev", "-v0", str(watched.folder), "--name", "watched"]
    platform.stage.start(dev, None, FISSILE_HOME=str(platform.home))
    wait_for("the first deploy", watched.is_served)
    time.sleep(3 * PAUSE_SECONDS)
    report("An edit, under `dev`", [watched.seconds_to_serve_an_edit(lambda: None) for _ in range(rounds)])


def further_instances(platform: Platform, rounds: int) -> None:
    """With `onceOnly`, each request has an instance of its own."""
    project = Project(platform, "once")
    platform.run(f"deploy {project.folder} --name once")
    platform.run("function update --name once --requestsperpod 1 --onceonly --wait")
    wait_for("the application", project.is_served)
    time.sleep(3 * PAUSE_SECONDS)

    times = []
    for _ in range(4 * rounds):
        time.sleep(PAUSE_SECONDS / 2)
        began = time.monotonic()
        assert project.is_served()
        times.append(time.monotonic() - began)
    report("The first response of a further instance", times)


def run(stage: Stage, rounds: int) -> None:
    platform = Platform(stage)
    edits(platform, rounds)
    further_instances(platform, rounds)
