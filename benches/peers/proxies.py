"""The three proxies, each with one worker doing the same header work, and their common backend."""

import subprocess
from dataclasses import dataclass

from processes import LOAD_CORE, PROXY_CORE, Stage, free_port, get, program, wait_for

FIXED_HEADERS = {
    "X-Fission-Function-Name": "hello",
    "X-Fission-Function-Namespace": "default",
    "X-Fission-Function-Uid": "c8b70026-2bec-4a81-a6f0-9a009f53ca5c",
    "X-Fission-Function-Resourceversion": "10136",
}
NGINX = """
daemon off; master_process off; error_log stderr; pid {name}.pid; worker_rlimit_nofile 16000;
events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 100000000; sendfile on;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    {body}
}}
"""


@dataclass
class Proxy:
    name: str
    pid: int
    port: int
    tls_port: int
    http2_port: int


@dataclass
class Router(Proxy):
    feed: subprocess.Popen[str]
    metrics_port: int

    def grant(self, slots: int) -> None:
        """Sets every endpoint's slot count."""
        print(slots, file=self.feed.stdin, flush=True)


def start_nginx(stage: Stage, name: str, body: str, core: str) -> int:
    config = stage.write(f"{name}.conf", NGINX.format(name=name, body=body))
    return stage.start([program("nginx"), "-e", "stderr", "-p", stage.folder, "-c", config], core).pid


def backend(stage: Stage, count: int = 1) -> list[int]:
    """Serves 14 bytes, and 1 MB at /bench/large. Also makes the proxies' certificate."""
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout tls.key -out tls.crt"
    )
    subprocess.run([program("openssl"), *request.split()], cwd=stage.folder, check=True, capture_output=True)
    stage.write("tls.pem", (stage.folder / "tls.crt").read_text() + (stage.folder / "tls.key").read_text())
    ports = [free_port() for _ in range(count)]
    listen = "".join(f"listen 127.0.0.1:{port} backlog=4096;" for port in ports)
    large = stage.write("large", "x" * 2**20)
    locations = f"location / {{ return 200 'Hello, world!\\n'; }} location = /bench/large {{ alias {large}; }}"
    body = f"server {{ {listen} {locations} }}"
    start_nginx(stage, "backend", body, LOAD_CORE)
    wait_for("the backend", lambda: get(ports[0], "/")[0] == 200)
    return ports


def fissile(stage: Stage, backends: list[int], *feed_flags: str, core: str | None = PROXY_CORE) -> Router:
    addresses = [f"127.0.0.1:{port}" for port in backends]
    feed = stage.start([stage.binaries / "bench-feed", *addresses, *feed_flags], core and LOAD_CORE)
    assert feed.stdout
    port, tls_port, metrics_port = free_port(), free_port(), free_port()
    flags = f"""--workers 1 --feed {feed.stdout.readline()} --listen 127.0.0.1:{port} --internal-listen 127.0.0.1:0
        --metrics-listen 127.0.0.1:{metrics_port} --tls-listen 127.0.0.1:{tls_port}
        --tls-cert tls.crt --tls-key tls.key"""
    router = stage.start([stage.binaries / "fissile-router", *flags.split()], core, FISSILE_FEED_TOKEN="bench")
    wait_for("the router", lambda: get(port, "/readyz")[0] == 200)
    return Router("Fissile", router.pid, port, tls_port, port, feed, metrics_port)


def nginx(stage: Stage, backends: list[int]) -> Proxy:
    port, tls_port, http2_port = free_port(), free_port(), free_port()
    fixed = "".join(f"proxy_set_header {name} {value};" for name, value in FIXED_HEADERS.items())
    servers = "".join(f"server 127.0.0.1:{backend};" for backend in backends)
    body = f"""
        upstream function {{ {servers} keepalive 1024; keepalive_requests 100000000; }}
        server {{
            listen 127.0.0.1:{port} backlog=4096; listen 127.0.0.1:{tls_port} ssl; listen 127.0.0.1:{http2_port} http2;
            ssl_certificate tls.crt; ssl_certificate_key tls.key; ssl_protocols TLSv1.3;
            ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            location /bench {{
                proxy_pass http://function; proxy_http_version 1.1; proxy_set_header Connection "";
                client_body_buffer_size 16k; proxy_max_temp_file_size 0;
                proxy_buffers 4 256k; proxy_busy_buffers_size 512k;
                {fixed}
                proxy_set_header X-Fission-Full-Url $request_uri; proxy_set_header X-Fission-Request-Id $request_id;
                proxy_set_header Forwarded "host=$http_host;"; proxy_set_header X-Forwarded-Host $http_host;
                proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                add_header X-Fission-Request-Id $request_id; add_header X-Content-Type-Options nosniff;
                add_header Vary Origin;
            }}
        }}"""
    pid = start_nginx(stage, "nginx", body, PROXY_CORE)
    wait_for("nginx", lambda: get(port, "/bench")[0] == 200)
    return Proxy("nginx", pid, port, tls_port, http2_port)


def haproxy(stage: Stage, backends: list[int], server_options: str = "") -> Proxy:
    port, tls_port = free_port(), free_port()
    fixed = "\n".join(f"http-request set-header {name} {value}" for name, value in FIXED_HEADERS.items())
    servers = "\n".join(f"server s{backend} 127.0.0.1:{backend} {server_options}" for backend in backends)
    config = f"""
        global
            nbthread 1
            maxconn 3000
            tune.pipesize 1048576
            ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
        listen function
            mode http
            bind 127.0.0.1:{port}
            bind 127.0.0.1:{tls_port} ssl crt tls.pem
            timeout connect 2s
            timeout client 120s
            timeout server 60s
            http-reuse always
            option splice-response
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
            {servers}\n"""
    process = stage.start([program("haproxy"), "-db", "-q", "-f", stage.write("haproxy.cfg", config)], PROXY_CORE)
    wait_for("HAProxy", lambda: get(port, "/bench")[0] == 200)
    return Proxy("HAProxy", process.pid, port, tls_port, port)
