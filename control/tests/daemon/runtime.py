"""A runtime on version 1 of the environment protocol, whose functions are Python expressions."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Runtime(BaseHTTPRequestHandler):
    code = None

    def do_POST(self):
        if self.path != "/specialize":
            return self.send_error(404)
        try:
            with open(os.path.join(os.environ["USERFUNCVOL"], "user")) as file:
                Runtime.code = compile(file.read(), "user", "eval")
        except SyntaxError as error:
            return self.reply(500, f"SyntaxError: {error}")
        return self.reply(200, "")

    def do_GET(self):
        self.reply(200, str(eval(Runtime.code, {"os": os})))

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


assert sys.argv[1] == os.environ["RUNTIME_PORT"]
HTTPServer(("127.0.0.1", int(sys.argv[1])), Runtime).serve_forever()
