"""Writes a starting corpus for each fuzz target into corpus/."""

import io
import zipfile
from pathlib import Path


def field(number: int, value: object) -> bytes:
    """A protobuf field whose value, or length, is under 128."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    data = value if isinstance(value, bytes) else str(value).encode()
    return bytes([number << 3 | 2, len(data)]) + data


def feed() -> bytes:
    name = field(1, "default") + field(2, "f")
    target = field(8, field(1, name) + field(2, 1))
    changes = [
        field(1, field(1, name)),
        field(3, field(1, "r") + field(3, "GET") + field(4, "/a/{b}") + field(5, 1) + target + field(9, field(1, "*"))),
        field(5, field(1, "e") + field(2, name) + field(3, "127.0.0.1:9") + field(4, 2)),
        field(6, "e"),
        field(7, field(1, name) + field(2, field(2, "broken"))),
        field(2, name),
        field(4, "r"),
    ]
    return b"".join(field(1, field(3, change))[1:] for change in changes * 2)


def archive(compression: int) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as zipped:
        for name, mode, text in [
            ("a/b.sh", 0o100755, "x" * 99),
            ("a/up", 0o120777, ".."),
            ("c\\d", 0, ""),
            ("e/", 0, ""),
        ]:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            zipped.writestr(entry, text, compression)
    return out.getvalue()


SEEDS = {
    "template": [b"/a/{b}/c", b"/v{n:[0-9]{2}}.json/{rest:.*}", b"/100%/caf\xc3\xa9/"],
    "matching": [
        b"p/a\nk/b/\ne/{x}/{y:.+}\n/a/%2e%2E/v2;x/specializ%65?q=%20",
        b"e/u/{n}\n/u/a%2Fb%0A%FF",
        b"\n/fission-function/f//x/../specialize",
    ],
    "feed": [feed()],
    "response": [
        b"\x03HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close, x\r\nX: 1\r\n\r\nok",
        b"\x07HTTP/1.1 100 \r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\nx\r\n0\r\nT: v\r\n\r\n",
    ],
    "request": [
        b"\x05POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nxGET /a?b HTTP/1.1\r\nX:\r\n\r\n",
        b"\x01PUT /<a> HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\nExpect: x\n\n1;a\r\nx\r\n0\r\nT: v\r\n\r\n",
        b"\x09GET http://a/b HTTP/1.0\r\nConnection: keep-alive, close\r\nUpgrade: a\r\nTE: trailers\r\n\r\n",
    ],
    "unpack": [archive(zipfile.ZIP_STORED), archive(zipfile.ZIP_DEFLATED)],
}

for target, seeds in SEEDS.items():
    folder = Path(__file__).parent / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
