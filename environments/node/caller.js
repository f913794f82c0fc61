// Shows an application the host, scheme and address of its caller, as if no router stood between them.
//
// Frameworks read those from the Host header and the socket, whether or not they trust a proxy.
"use strict";

const FORWARDED_HOST = /(?:^|[;,])\s*host="?([^";,]+)/i;
const FORWARDED_PROTO = /(?:^|[;,])\s*proto="?([^";,]+)/i;
const LAST_REQUEST = Symbol("the last request that an application got on this connection");
const PEER_ADDRESS = Symbol("the connection's real remote address");

/** @param {import("node:http").IncomingMessage} request */
function presentCaller(request) {
  const { headers } = request;
  const host = firstEntry(headers["x-forwarded-host"]) ?? headers.forwarded?.match(FORWARDED_HOST)?.[1];
  if (host) setHost(request, host);

  const socket = /** @type {any} */ (request.socket);
  restoreConnection(socket);
  socket[LAST_REQUEST] = request;
  socket[PEER_ADDRESS] = socket.remoteAddress;
  // Only the last entry is the router's own word. A client can put anything before it, through a proxy.
  const clients = /** @type {string | undefined} */ (headers["x-forwarded-for"]);
  if (clients) socket.remoteAddress = clients.slice(clients.lastIndexOf(",") + 1).trim();
  const scheme = firstEntry(headers["x-forwarded-proto"]) ?? headers.forwarded?.match(FORWARDED_PROTO)?.[1];
  if (scheme?.toLowerCase() === "https") socket.encrypted = true;
}

/**
 * Undoes `presentCaller`, since the router sends many callers' requests over one connection.
 * @param {any} socket
 */
function restoreConnection(socket) {
  const lastRequest = socket[LAST_REQUEST];
  if (!lastRequest) return;
  // Code that outlives its response must not see the next caller's address.
  if (lastRequest.socket === socket) lastRequest.socket = withFixedCaller(socket);
  socket[LAST_REQUEST] = undefined;
  socket.remoteAddress = socket[PEER_ADDRESS];
  socket.encrypted = undefined;
}

/** @param {any} socket */
function withFixedCaller(socket) {
  const { remoteAddress, encrypted } = socket;
  return new Proxy(socket, {
    get(target, name) {
      if (name === "remoteAddress") return remoteAddress;
      return name === "encrypted" ? encrypted : target[name];
    },
  });
}

/** @param {string | string[] | undefined} header */
function firstEntry(header) {
  if (typeof header !== "string") return undefined;
  const comma = header.indexOf(",");
  return comma < 0 ? header : header.slice(0, comma).trim();
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @param {string} host
 */
function setHost({ headers, rawHeaders }, host) {
  headers.host = host;
  for (let index = 0; index < rawHeaders.length; index += 2) {
    if (rawHeaders[index].toLowerCase() === "host") {
      rawHeaders[index + 1] = host;
      return;
    }
  }
}

module.exports = { presentCaller, restoreConnection };
