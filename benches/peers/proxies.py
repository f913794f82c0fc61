"""The three proxies, each with one worker doing the same header work, and their common backend."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from cold import Platform
from paired import Proxy
from processes import LOAD_CORE, PROXY_CORE, Stage, free_port, get, program, wait_for

FIXED_HEADERS = {
    "X-Fission-Function-Name": "hello",
    "X-Fission-Function-Namespace": "default",
    "X-Fission-Function-Uid": "c8b70026-2bec-4a81-a6f0-9a009f53ca5c",
    "X-Fission-Function-Resourceversion": "10136",
}
NGINX = """
daemon off; master_process off; error_log stderr; pid nginx.pid; worker_rlimit_nofile 16000;
events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 100000000; sendfile on;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    {body}
}}
"""


@dataclass
class Router(Proxy):
    process: subprocess.Popen[str]
    feed: subprocess.Popen[str]
    metrics_port: int

    def grant(self, slots: int) -> None:
        """Sets every endpoint's slot count."""
        print(slots, file=self.feed.stdin, flush=True)


@dataclass
class LocalPlatform(Proxy):
    commands: Platform
    backend: int
    grpc_backend: int


def make_certificate(stage: Stage) -> None:
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout tls.key -out tls.crt"
    )
    subprocess.run([program("openssl"), *request.split()], cwd=stage.folder, check=True, capture_output=True)
    stage.write("tls.pem", (stage.folder / "tls.crt").read_text() + (stage.folder / "tls.key").read_text())


def backend(stage: Stage, count: int = 1) -> list[int]:
    """Starts one backend on `count` ports. Also makes the proxies' certificate."""
    if not (stage.folder / "tls.pem").exists():
        make_certificate(stage)
    ports = [free_port() for _ in range(count)]
    stage.start([stage.binaries / "bench-backend", *map(str, ports)], LOAD_CORE)
    wait_for("the backend", lambda: get(ports[-1], "/")[0] == 200)
    return ports


def fissile_up(stage: Stage) -> LocalPlatform:
    """The whole platform with one worker. Its functions' instances are backends, which the peers use too."""
    make_certificate(stage)
    tls_port = free_port()
    flags = f"--workers 1 --tls-listen 127.0.0.1:{tls_port} --tls-cert tls.crt --tls-key tls.key"
    shared = [f"--share={stage.folder}", f"--share={stage.binaries}"]
    platform = Platform(stage, [*flags.split(), *shared], PROXY_CORE)

    runtime = stage.write("runtime", f"#!/bin/sh\nexec taskset -c {LOAD_CORE} {stage.binaries}/bench-backend\n")
    Path(runtime).chmod(0o755)
    platform.run(f"env create --name bench --local-command {runtime} --poolsize 0")
    settings = f"--env bench --code {runtime} --requestsperpod 10000 --idletimeout 86400 --wait"
    platform.run(f"function create --name hello {settings}")
    platform.run(f"function create --name grpc --annotation fissile/protocol=h2c {settings}")
    for function, prefix in {"hello": "/bench", "grpc": "/rpc"}.items():
        platform.run(f"route create --function {function} --prefix {prefix} --keepprefix --method ANY")

    def instance_port(prefix: str) -> int:
        wait_for("the route", lambda: get(platform.port, prefix)[0] == 200)
        return int(get(platform.port, f"{prefix}/address")[1].split(b":")[1])

    backends = instance_port("/bench"), instance_port("/rpc")
    return LocalPlatform("Fissile", platform.pid, platform.port, tls_port, platform.port, platform, *backends)


def fissile(
    stage: Stage,
    backends: list[int],
    *feed_flags: str,
    core: str | None = PROXY_CORE,
    workers: int = 1,
    executable: Path | None = None,
) -> Router:
    """The router alone, on a scripted feed."""
    addresses = [f"127.0.0.1:{port}" for port in backends]
    feed = stage.start([stage.binaries / "bench-feed", *addresses, *feed_flags], core and LOAD_CORE)
    assert feed.stdout
    port, tls_port, metrics_port = free_port(), free_port(), free_port()
    flags = f"""--workers {workers} --feed {feed.stdout.readline()} --listen 127.0.0.1:{port}
        --internal-listen 127.0.0.1:0 --metrics-listen 127.0.0.1:{metrics_port}
        --tls-listen 127.0.0.1:{tls_port} --tls-cert tls.crt --tls-key tls.key"""
    command = [str(executable or stage.binaries / "fissile-router"), *flags.split()]
    router = stage.start(command, core, FISSILE_FEED_TOKEN="bench")
    wait_for("the router", lambda: get(port, "/readyz")[0] == 200)
    return Router("Fissile", router.pid, port, tls_port, port, router, feed, metrics_port)


def nginx_headers(directive: str) -> str:
    request_headers = {
        **FIXED_HEADERS,
        "X-Fission-Full-Url": "$request_uri",
        "X-Fission-Request-Id": "$request_id",
        "Forwarded": '"host=$http_host;"',
        "X-Forwarded-Host": "$http_host",
        "X-Forwarded-For": "$proxy_add_x_forwarded_for",
    }
    response_headers = {"X-Fission-Request-Id": "$request_id", "X-Content-Type-Options": "nosniff", "Vary": "Origin"}
    lines = [f"{directive} {name} {value};" for name, value in request_headers.items()]
    lines += [f"add_header {name} {value};" for name, value in response_headers.items()]
    return "\n".join(lines)


def nginx(stage: Stage, backends: list[int], grpc_backend: int | None = None) -> Proxy:
    port, tls_port, http2_port = free_port(), free_port(), free_port()
    servers = "".join(f"server 127.0.0.1:{backend};" for backend in backends)
    pool = "keepalive 1024; keepalive_requests 100000000;"
    forward = f"proxy_pass http://function; proxy_http_version 1.1; {nginx_headers('proxy_set_header')}"
    keep_alive = 'proxy_set_header Connection "";'
    body = f"""
        upstream function {{ {servers} {pool} }}
        upstream grpc {{ server 127.0.0.1:{grpc_backend or backends[0]}; {pool} }}
        limit_req_zone $binary_remote_addr zone=callers:10m rate=1000000r/s;
        server {{
            listen 127.0.0.1:{port} backlog=4096; listen 127.0.0.1:{tls_port} ssl; listen 127.0.0.1:{http2_port} http2;
            ssl_certificate tls.crt; ssl_certificate_key tls.key; ssl_protocols TLSv1.3;
            ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            client_max_body_size 0; client_body_buffer_size 16k;
            proxy_max_temp_file_size 0; proxy_buffers 4 256k; proxy_busy_buffers_size 512k;
            location /bench {{ {forward} {keep_alive} }}
            location /bench/limited {{ {forward} {keep_alive} limit_req zone=callers burst=1000000 nodelay; }}
            location /bench/upload {{
                {forward} {keep_alive} proxy_request_buffering off; client_body_buffer_size 256k;
            }}
            location /bench/events {{ {forward} {keep_alive} proxy_buffering off; }}
            location /bench/socket {{
                {forward} proxy_set_header Connection Upgrade; proxy_set_header Upgrade $http_upgrade;
            }}
            location /rpc {{ grpc_pass grpc://grpc; {nginx_headers("grpc_set_header")} }}
        }}"""
    config = stage.write("nginx.conf", NGINX.format(body=body))
    pid = stage.start([program("nginx"), "-e", "stderr", "-p", stage.folder, "-c", config], PROXY_CORE).pid
    wait_for("nginx", lambda: get(port, "/bench")[0] == 200)
    return Proxy("nginx", pid, port, tls_port, http2_port)


def haproxy(stage: Stage, backends: list[int], grpc_backend: int | None = None, server_options: str = "") -> Proxy:
    port, tls_port = free_port(), free_port()
    fixed = "\n".join(f"http-request set-header {name} {value}" for name, value in FIXED_HEADERS.items())
    servers = "\n".join(f"server s{backend} 127.0.0.1:{backend} {server_options}" for backend in backends)
    config = f"""
        global
            nbthread 1
            maxconn 3000
            tune.pipesize 1048576
            ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
        defaults
            mode http
            timeout connect 2s
            timeout client 120s
            timeout server 60s
            http-reuse always
            option splice-request
            option splice-response
        backend events
            option http-no-delay
            {servers}
        backend grpc
            server grpc 127.0.0.1:{grpc_backend or backends[0]} proto h2
        listen function
            bind 127.0.0.1:{port}
            bind 127.0.0.1:{tls_port} ssl crt tls.pem
            option forwardfor
            unique-id-format %[uuid]
            {fixed}
            http-request set-header X-Fission-Full-Url %[url]
            http-request set-header X-Fission-Request-Id %[unique-id]
            http-request set-header Forwarded host=%[req.hdr(host)];
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-response set-header X-Fission-Request-Id %[unique-id]
            http-response set-header X-Content-Type-Options nosniff
            http-response add-header Vary Origin
            use_backend events if {{ path_end /events }}
            use_backend grpc if {{ path_beg /rpc }}
            {servers}\n"""
    process = stage.start([program("haproxy"), "-db", "-q", "-f", stage.write("haproxy.cfg", config)], PROXY_CORE)
    wait_for("HAProxy", lambda: get(port, "/bench")[0] == 200)
    return Proxy("HAProxy", process.pid, port, tls_port, port)
