"""One daemon with many functions and routes, and many simulated routers."""

import base64
import http.client
import json
import resource
import ssl
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from processes import Stage, cpu_seconds, free_port, get, memory_kb, wait_for

CHANGES = 400
CHANGES_WHILE_AWAY = (0, 10, 100)
WRITERS = 8


class Daemon:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.home = stage, stage.folder / "home"
        self.ports = {name: free_port() for name in ("api", "feed", "metrics")}
        self.start()
        self.token = (self.home / "token").read_text().strip()

    def start(self) -> None:
        flags = [f"--{name}-listen=127.0.0.1:{port}" for name, port in self.ports.items()]
        command = [str(self.stage.binaries / "fissile-control"), *flags]
        self.process = self.stage.start(command, None, FISSILE_HOME=str(self.home))
        wait_for("the daemon", lambda: get(self.ports["metrics"], "/readyz")[0] == 200)

    def wait_until_idle(self) -> None:
        while self.cpu_share(2) > 0.15:
            pass

    def cpu_share(self, seconds: float) -> float:
        before = cpu_seconds(self.process.pid)
        time.sleep(seconds)
        return (cpu_seconds(self.process.pid) - before) / seconds

    def memory(self) -> str:
        now, peak = (memory_kb(self.process.pid, field) / 1024 for field in ("VmRSS", "VmHWM"))
        return f"{now:.0f} MB, and {peak:.0f} MB at its peak"


class Client:
    """Function N and route N are in the Nth of the namespaces, counted round and round."""

    def __init__(self, daemon: Daemon, namespaces: list[str]) -> None:
        self.token, self.namespaces = daemon.token, namespaces
        context = ssl.create_default_context(cafile=daemon.home / "ca.crt")
        self.connection = http.client.HTTPSConnection("127.0.0.1", daemon.ports["api"], context=context)

    def namespace(self, number: int) -> str:
        return self.namespaces[number % len(self.namespaces)]

    def send(self, method: str, namespace: str, path: str, body: object) -> None:
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        url = f"/apis/fission.io/v1/namespaces/{namespace}/{path}"
        self.connection.request(method, url, json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status < 300, answer

    def create(self, namespace: str, kind: str, name: str, spec: object) -> None:
        body = {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.send("POST", namespace, kind.lower() + "s", body)

    def create_packages(self) -> None:
        code = {"type": "literal", "literal": base64.b64encode(b"echo hello").decode()}
        environment = {"version": 3, "poolsize": 0, "runtime": {"image": "fission/binary-env"}}
        for namespace in self.namespaces:
            self.create(namespace, "Environment", "sh", environment)
            self.create(namespace, "Package", "hello", {"environment": {"name": "sh"}, "deployment": code})

    def create_functions(self, numbers: range) -> None:
        function = {"environment": {"name": "sh"}, "package": {"packageref": {"name": "hello"}}}
        for n in numbers:
            route = {"relativeurl": f"/{n}", "methods": ["GET"], "functionref": {"type": "name", "name": f"f{n}"}}
            self.create(self.namespace(n), "Function", f"f{n}", function)
            self.create(self.namespace(n), "HTTPTrigger", f"r{n}", route)

    def change(self, n: int, is_route: bool) -> str:
        """Returns the line that the routers print once they all have the change."""
        if is_route:
            self.send("PATCH", self.namespace(n), f"httptriggers/r{n}", {"spec": {"relativeurl": f"/moved/{n}"}})
            return f"{self.namespace(n)}/r{n}"
        self.send("PATCH", self.namespace(n), f"functions/f{n}", {"spec": {"functionTimeout": 7}})
        return f"f{n}"


class Routers:
    def __init__(self, daemon: Daemon, count: int, shards: list[str]) -> None:
        self.count = count
        flags = [f"--count={count}", f"--shards={','.join(shards)}"]
        command = [str(daemon.stage.binaries / "bench-routers"), f"http://127.0.0.1:{daemon.ports['feed']}", *flags]
        self.process = daemon.stage.start(command, None, FISSILE_FEED_TOKEN=(daemon.home / "feed-token").read_text())

    def wait_for(self, first_word: str) -> list[float]:
        """Returns the figures on the next line that starts with this word."""
        assert self.process.stdout
        lines = (line.split() for line in self.process.stdout)
        return next([float(figure) for figure in words[1:]] for words in lines if words[0] == first_word)

    def wait_for_snapshots(self) -> str:
        size, seconds = self.wait_for("synced")
        return f"all current in {seconds:.2f} s, with {size / self.count / 1000:.1f} KB for each"

    def take_one_away(self) -> None:
        print(file=self.process.stdin, flush=True)
        time.sleep(0.5)


def run(stage: Stage, functions: int, router_count: int, shard_count: int) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    daemon, shards = Daemon(stage), [f"shard-{n}" for n in range(shard_count)]

    start = time.monotonic()
    Client(daemon, shards).create_packages()
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(lambda n: Client(daemon, shards).create_functions(range(n, functions, WRITERS)), range(WRITERS)))
    daemon.wait_until_idle()
    print(
        f"Created {functions} functions and routes in {time.monotonic() - start:.0f} s: {daemon.memory()}", flush=True
    )

    routers = Routers(daemon, router_count, shards)
    print(f"{router_count} new routers: {routers.wait_for_snapshots()}")
    print(f"Idle: {daemon.cpu_share(20):.2%} of a core", flush=True)
    time_changes(Client(daemon, shards), routers)
    measure_returns(Client(daemon, shards), routers)
    print(f"The daemon has {daemon.memory()}", flush=True)

    daemon.process.kill()
    daemon.process.wait()
    start = time.monotonic()
    daemon.start()
    print(f"A new leader, after {time.monotonic() - start:.1f} s of starting: {routers.wait_for_snapshots()}")
    daemon.wait_until_idle()
    print(f"It has {daemon.memory()}")


def time_changes(client: Client, routers: Routers) -> None:
    times = []
    for n in range(CHANGES):
        start = time.monotonic()
        routers.wait_for(client.change(n, is_route=n % 3 == 0))
        times.append((time.monotonic() - start) * 1000)
        time.sleep(0.02)
    median, tail = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"From an API write to the last router: median {median:.1f} ms, p99 {tail:.1f} ms")


def measure_returns(client: Client, routers: Routers) -> None:
    # The router that goes away has the first shard.
    step = len(client.namespaces)
    unchanged = iter(range(CHANGES * step, 2 * CHANGES * step, step))
    for count in CHANGES_WHILE_AWAY:
        routers.take_one_away()
        for _ in range(count):
            client.change(next(unchanged), is_route=True)
        down, up = routers.wait_for("returned")
        print(f"A router returns after 5 s and {count} changes: {down:.0f} bytes to it, and {up:.0f} from it")
