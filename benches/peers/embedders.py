"""What router-core adds to the cost of a request in somebody else's proxy."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import paired
import proxies
from processes import LOAD_CORE, PROXY_CORE, Stage, free_port, get, wait_for

PINGORA_EXAMPLE = Path(__file__).parents[2] / "examples" / "pingora"
# The example gives its instance this many slots. More connections would measure its queue.
PINGORA_CONNECTIONS = 4


def start(stage: Stage, program: Path, arguments: Sequence[str], path: str) -> paired.Proxy:
    port = free_port()
    process = stage.start([program, f"127.0.0.1:{port}", *arguments], PROXY_CORE)
    wait_for(program.name, lambda: get(port, path)[0] == 200)
    return paired.Proxy(program.name, process.pid, port, 0, 0)


def report(name: str, result: paired.Comparison) -> None:
    with_it, without_it = result.microseconds
    print(f"{name}: router-core adds {1 / result.ratio - 1:+.1%} ({with_it:.1f} us against {without_it:.1f} us)")


def build_pingora() -> Path:
    subprocess.run(["cargo", "build", "--release", "--bins", "--examples"], cwd=PINGORA_EXAMPLE, check=True)
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1", "--no-deps"], cwd=PINGORA_EXAMPLE)
    return Path(json.loads(metadata)["target_directory"]) / "release"


def run(stage: Stage, rounds: int) -> None:
    pingora = build_pingora()
    backend = f"127.0.0.1:{proxies.backend(stage)[0]}"

    axum = start(stage, stage.binaries / "bench-axum", [backend], "/bench")
    plain_axum = start(stage, stage.binaries / "bench-axum", [backend, "--plain"], "/bench")
    report("axum", paired.compare(axum, plain_axum, paired.wrk(), rounds))

    # The example is killed at the end, and setpriv then has its instance killed too.
    instance = f'exec setpriv --pdeathsig KILL taskset -c {LOAD_CORE} {stage.binaries}/bench-backend "$PORT"'
    example = start(stage, pingora / "pingora-example", ["3600", "sh", "-c", instance], "/app")
    load = paired.wrk("/app", PINGORA_CONNECTIONS)
    for name, flags in {"Pingora": [], "Pingora that adds no headers": ["--no-headers"]}.items():
        plain = start(stage, pingora / "examples" / "without_router_core", [backend, *flags], "/app")
        report(name, paired.compare(example, plain, load, rounds))
