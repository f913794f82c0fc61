// The HTTP server in front of a host.
"use strict";

const http = require("node:http");
const { MAY_DECLINE } = require("./decline");
const { registerHandle } = require("./event-loop");

const MAX_HEAD_BYTES = 1 << 20;

/** @param {InstanceType<typeof import("./host").Host>} host */
function createServer(host) {
  // Node.js calls these with `new`. The classes change when an application is loaded.
  /** @param {import("node:net").Socket} socket */
  function createRequest(socket) {
    return new host.messageClasses.Request(socket);
  }
  /**
   * @param {http.IncomingMessage} request
   * @param {object} options
   */
  function createResponse(request, options) {
    return new host.messageClasses.Response(request, options);
  }

  const server = http.createServer(
    // The router sets the time limits, and closes connections that it no longer wants.
    /** @type {any} */ ({
      IncomingMessage: createRequest,
      ServerResponse: createResponse,
      maxHeaderSize: MAX_HEAD_BYTES,
      keepAliveTimeout: 0,
      headersTimeout: 0,
      requestTimeout: 0,
    }),
    (request, response) => host.answer(/** @type {any} */ (request), /** @type {any} */ (response)),
  );
  // The router half-closes a connection when its caller hangs up, and still waits for the answer.
  Object.assign(server, { httpAllowHalfOpen: true });
  server.on("connection", (socket) => {
    registerHandle(socket);
    // On a Unix socket there is none, and functions expect `request.ip` to be an address.
    // It is writable because an application is shown each request's client there.
    Object.defineProperty(socket, "remoteAddress", { value: socket.remoteAddress ?? "127.0.0.1", writable: true });
  });
  server.on("checkContinue", (request, response) => {
    // A request that may be declined is asked for its body only once it has a slot.
    if (request.headers[MAY_DECLINE] === undefined) response.writeContinue();
    server.emit("request", request, response);
  });
  server.on("upgrade", (request, socket, head) => host.upgrade(request, socket, head));
  // Node.js treats a request for an upgrade as an ordinary one if it counts no listener. An application
  // without one expects the same.
  const countListeners = server.listenerCount.bind(server);
  server.listenerCount = (event) => (event === "upgrade" && !host.takesUpgrades ? 0 : countListeners(event));
  registerHandle(server);
  return server;
}

module.exports = { createServer };
