// The Node.js runtime's peer: node:http and nothing else.
"use strict";

require("node:http")
  .createServer({ keepAliveTimeout: 0 }, (_request, response) => response.end("Hello, world!\n"))
  .listen(process.env.RUNTIME_SOCKET);
