"""The shapes of traffic in which the router is compared with its peers. They also train the `dist` build."""

import paired
from paired import Load
from processes import Stage

BROWSER_HEADERS = {
    "Connection": "keep-alive",
    "Cache-Control": "max-age=0",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "Upgrade-Insecure-Requests": "1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-User": "?1",
    "Sec-Fetch-Dest": "document",
    "Referer": "https://shop.example.com/catalogue/shoes?page=2",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9,de;q=0.8",
    "Cookie": f"session={'s' * 300}; preferences={'p' * 150}; analytics={'a' * 150}",
}
CHUNKED_POST = r"""
local head = "POST /bench HTTP/1.1\r\nHost: bench\r\nTransfer-Encoding: chunked\r\n\r\n"
local whole = head .. string.rep("400\r\n" .. string.rep("x", 1024) .. "\r\n", 4) .. "0\r\n\r\n"
request = function() return whole end
"""
GRPC_REQUEST = "\0\0\0\0\x07\x0a\x05world"


def all_workloads(stage: Stage) -> dict[str, Load]:
    def post(size: int) -> str:
        return stage.write(f"post-{size}.lua", f'wrk.method = "POST"; wrk.body = string.rep("x", {size})')

    def with_headers(name: str, headers: dict[str, str]) -> str:
        lines = [f"wrk.headers['{header}'] = '{value}'" for header, value in headers.items()]
        return stage.write(f"{name}.lua", "\n".join(lines))

    close = with_headers("close", {"Connection": "close"})
    grpc_flags = ["-d", stage.write("grpc", GRPC_REQUEST), "-H", "content-type: application/grpc", "-H", "te: trailers"]
    return {
        "Small GET": paired.wrk(),
        "1,000 connections": paired.wrk(connections=1000),
        "Browser's headers": paired.wrk(script=with_headers("browser", BROWSER_HEADERS)),
        "New connections": paired.wrk(script=close),
        "4 KB POST": paired.wrk(script=post(4096)),
        "Chunked POST": paired.wrk(script=stage.write("chunked.lua", CHUNKED_POST)),
        "1 MB upload": paired.wrk("/bench/upload", script=post(2**20)),
        "1 MB reply": paired.wrk("/bench/large"),
        "TLS": paired.wrk(tls=True),
        "New TLS connections": paired.wrk(script=close, tls=True),
        "HTTP/2": paired.h2load(),
        "gRPC": paired.h2load("/rpc/grpc", grpc_flags),
        "WebSocket messages": paired.streams(stage, "websocket", 64),
        "Event streams": paired.streams(stage, "events", 300),
    }
