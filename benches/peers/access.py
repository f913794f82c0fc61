"""Access policies: their cost beside nginx's `limit_req`, and what one caller far over its limit does to the others."""

import base64
import json
import re
import secrets
import subprocess
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import paired
import proxies
from processes import Stage, program

KEYS = {name: secrets.token_hex(16) for name in ["greedy", *(f"modest-{number}" for number in range(4))]}
LIMIT_PER_SECOND = 200
SECONDS = 10


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def openssl(stage: Stage, line: str, data: bytes = b"") -> bytes:
    command = [program("openssl"), *line.split()]
    return subprocess.run(command, cwd=stage.folder, input=data, check=True, capture_output=True).stdout


def start_provider(stage: Stage) -> tuple[str, str]:
    """Publishes an RSA key. Returns the issuer, and a token of a usual size."""
    openssl(stage, "genrsa -out signing.key 2048")
    modulus = bytes.fromhex(openssl(stage, "rsa -in signing.key -noout -modulus").decode().split("=")[1])
    stage.write("jwks", json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": encode(modulus), "e": "AQAB"}]}))
    server = HTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=str(stage.folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()

    issuer = f"http://127.0.0.1:{server.server_port}"
    claims = {"iss": issuer, "aud": "shop", "sub": secrets.token_hex(18), "exp": int(time.time()) + 3600}
    claims |= {"groups": ["dev", "ops"], "scope": "openid profile email", "jti": secrets.token_hex(18)}
    text = ".".join(encode(json.dumps(part).encode()) for part in [{"alg": "RS256", "kid": "1"}, claims])
    return issuer, f"{text}.{encode(openssl(stage, 'dgst -sha256 -sign signing.key', text.encode()))}"


def guard(ours: proxies.LocalPlatform, name: str, rules: str) -> str:
    """Makes a policy and a route that has it. Returns the route's path."""
    path = f"/bench/limited/{name}"
    ours.commands.run(f"access create --name {name} {rules}")
    ours.commands.run(f"route create --function hello --prefix {path} --keepprefix --access {name}")
    return path


def with_header(stage: Stage, path: str, name: str, value: str) -> paired.Load:
    return paired.wrk(path, script=stage.write(f"{name}.lua", f"wrk.headers['{name}'] = '{value}'"))


def overload(ours: proxies.LocalPlatform) -> None:
    path = guard(ours, "strict", f"--api-keys keys --rate-limit {LIMIT_PER_SECOND}/s")

    def start(caller: str, connections: int, rate: int) -> subprocess.Popen[str]:
        flags = f"--h1 -c{connections} --rps={rate // connections} -D{SECONDS}".split()
        key = f"X-Api-Key: {KEYS[caller]}"
        return paired.start([program("h2load"), *flags, "-H", key, f"http://127.0.0.1:{ours.port}{path}"])

    loads = {caller: start(caller, 2, LIMIT_PER_SECOND // 2) for caller in KEYS if caller != "greedy"}
    loads["greedy"] = start("greedy", 50, 100 * LIMIT_PER_SECOND)
    for caller, load in loads.items():
        report = load.communicate()[0]
        print(caller, *re.findall(r"status codes: .*|\d+ errored, \d+ timeout", report), sep="; ")


def run(stage: Stage, rounds: int) -> None:
    ours = proxies.fissile_up(stage)
    nginx = proxies.nginx(stage, [ours.backend])
    issuer, token = start_provider(stage)
    literals = " ".join(f"--from-literal {name}={key}" for name, key in KEYS.items())
    ours.commands.run(f"secret create --name keys {literals}")

    limit = "--rate-limit 1000000/s"
    key_path = guard(ours, "key", f"--api-keys keys {limit}")
    token_rules = f"--issuer {issuer} --jwks-url {issuer}/jwks --audience shop --require-claim groups=ops"
    token_path = guard(ours, "token", f"{token_rules} {limit}")
    workloads = {
        "No policy, against no limit_req": paired.wrk(),
        "An API key and a rate limit": with_header(stage, key_path, "X-Api-Key", KEYS["greedy"]),
        "A token and a rate limit": with_header(stage, token_path, "Authorization", f"Bearer {token}"),
    }
    for name, load in workloads.items():
        result = paired.compare(ours, nginx, load, rounds)
        costs = " us against ".join(f"{cost:.1f}" for cost in result.microseconds)
        print(f"{name}: {result.ratio:.2f} x nginx ({costs} us)", flush=True)
    overload(ours)
