"""A server for the server runtime's tests. It notes what happens to it in files of the folder NOTES."""

import http.server
import os
import signal
import socket
import sys
import time
from pathlib import Path

NOTES = Path(os.environ["NOTES"])


def wait_for(name):
    while not (NOTES / name).exists():
        time.sleep(0.01)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    requests_served = 0

    def log_message(self, *_):
        pass

    def answer(self, text, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    def begin_stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def dispatch(self):
        name, _, self.argument = self.path[1:].partition("?")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.requests_served += 1
        getattr(self, f"on_{name}", self.describe)()

    do_GET = do_HEAD = do_POST = do_PROPFIND = dispatch

    def describe(self):
        self.answer(f"{self.command} {self.path}\n{self.headers}{self.body.decode()}")

    def on_variable(self):
        self.answer(os.environ.get(self.argument, "unset"))

    def on_count(self):
        self.answer(str(self.requests_served))

    def on_redirect(self):
        self.answer("", 302, Location=self.argument)

    def on_close(self):
        """Closes a moment after a response that doesn't say so."""
        self.answer(self.body.decode())
        time.sleep(0.02)
        self.close_connection = True

    def on_old(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nuntil the end")
        self.close_connection = True

    def on_drop(self):
        with (NOTES / "dropped").open("a") as note:
            note.write("x")
        self.close_connection = True

    def on_break(self):
        self.begin_stream()
        self.send_chunk(b"half")
        wait_for("go")
        self.close_connection = True

    def on_duplex(self):
        self.begin_stream()
        while size := int(self.rfile.readline(), 16):
            self.send_chunk(self.rfile.read(size + 2)[:size].upper())
        self.rfile.readline()
        self.wfile.write(b"0\r\nX-Sum: 7\r\n\r\n")

    def on_upgrade(self):
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: lines\r\n\r\nhello\n")
        for line in self.rfile:
            self.wfile.write(line.upper())
        self.close_connection = True

    def on_hold(self):
        """Notes that it was told of a hang-up, and then works on until the test lets it go."""
        if self.argument == "stream":
            self.begin_stream()
        (NOTES / "running").touch()
        self.rfile.read(1)
        (NOTES / "told").touch()
        wait_for("go")
        self.close_connection = True

    def on_exit(self):
        os._exit(3)


def on_sigterm(*_):
    time.sleep(0.1)
    print("shut down cleanly", flush=True)
    os._exit(0)


address = sys.argv[1] if sys.argv[1:] else os.environ["HOST"]
signal.signal(signal.SIGTERM, on_sigterm)
(NOTES / "pid").write_text(str(os.getpid()))
http.server.ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
http.server.ThreadingHTTPServer.allow_reuse_address = False
http.server.ThreadingHTTPServer((address, int(os.environ["PORT"])), Handler).serve_forever()
