"""The warm path: cost beside nginx and HAProxy, tail latency, and cost as the state grows."""

import re
import statistics
from pathlib import Path

import chart
import paired
import proxies
from processes import Stage, memory_kb, program
from workloads import all_workloads


def peers(stage: Stage, rounds: int, only: str | None, chart_path: Path | None) -> None:
    ours = proxies.fissile_up(stage)
    both = [start(stage, [ours.backend], ours.grpc_backend) for start in (proxies.nginx, proxies.haproxy)]
    workloads: dict[str, tuple[paired.Proxy, list[paired.Proxy], paired.Load]] = {
        name: (ours, both, load) for name, load in all_workloads(stage).items()
    }

    ports = proxies.backend(stage, 8)
    queueing_haproxy = proxies.haproxy(stage, ports, server_options="maxconn 1")
    workloads["Queueing for 8 slots"] = (proxies.fissile(stage, ports, "--slots=1"), [queueing_haproxy], paired.wrk())

    rows: dict[str, dict[str, float]] = {}
    for name, (router, others, load) in workloads.items():
        for peer in others if only is None or re.search(only, name, re.IGNORECASE) else []:
            result = paired.compare(router, peer, load, rounds)
            rows.setdefault(name, {})[peer.name] = result.ratio
            costs = " us against ".join(f"{cost:.1f}" for cost in result.microseconds)
            print(f"{name}: {result.ratio:.2f} x {peer.name} ({costs} us)", flush=True)
    if chart_path:
        chart_path.write_text(chart.draw(rows))


def workers(stage: Stage, rounds: int) -> None:
    """Two workers against one: paired on one core, and then each router by itself on any core."""
    ports = proxies.backend(stage)
    one, two = (proxies.fissile(stage, ports, workers=count) for count in (1, 2))
    result = paired.compare(two, one, paired.wrk(), rounds)
    print(f"Two workers on one core serve {result.ratio:.2f} x as many requests per CPU-second as one")

    unpinned = {count: proxies.fissile(stage, ports, workers=count, core=None) for count in (1, 2)}
    rates: dict[int, list[float]] = {1: [], 2: []}
    for count, router in [*unpinned.items()] * rounds:
        rates[count].append(paired.served(paired.start(paired.wrk()(router))) / 2)
    for count, each in rates.items():
        print(f"With {count} workers on any core: {statistics.median(each):.0f} requests a second")


def latency(stage: Stage, rounds: int) -> None:
    """One proxy at a time, in turns, at half of nginx's peak rate."""
    ports = proxies.backend(stage)
    ours, nginx = proxies.fissile(stage, ports), proxies.nginx(stage, ports)
    rate = paired.served(paired.start(paired.wrk()(nginx))) / 2 / 2
    tails: dict[str, list[int]] = {ours.name: [], nginx.name: []}
    for proxy in [ours, nginx] * rounds:
        log = stage.folder / "latency.tsv"
        log.unlink(missing_ok=True)
        flags = f"--h1 -c64 --rps={rate / 64:.0f} --warm-up-time=500ms -D2 --log-file={log}"
        paired.served(paired.start([program("h2load"), *flags.split(), f"http://127.0.0.1:{proxy.port}/bench"]))
        times = sorted(int(line.split()[2]) for line in log.read_text().splitlines())
        tails[proxy.name].append(times[len(times) * 99 // 100])
    for name, each in tails.items():
        print(f"p99 at {rate:.0f} requests/s: {name} {statistics.median(each):.0f} us")


def scale(stage: Stage, rounds: int) -> None:
    ports = proxies.backend(stage)
    quiet = proxies.fissile(stage, ports, "--routes=1")
    idle = memory_kb(quiet.pid)
    crowded = proxies.fissile(stage, ports, "--routes=100000")
    print(
        f"Idle router: {idle / 1024:.1f} MB; each of 100,000 routes: {(memory_kb(crowded.pid) - idle) / 100:.0f} bytes"
    )
    churning = proxies.fissile(stage, ports, "--routes=100000", "--churn=1000")
    for name, router in {"100,000 routes": crowded, "and 1,000 endpoint changes a second": churning}.items():
        print(
            f"{name}: {1 / paired.compare(router, quiet, paired.wrk('/r/0'), rounds).ratio:.2f} x the cost of one route"
        )
