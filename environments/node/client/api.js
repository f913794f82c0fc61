// Sends requests to the platform's API, over kept-alive connections. `fetch` would take several times as long.
"use strict";

const { STATUS_CODES } = require("node:http");
const { FissileError, VersionConflict } = require("./errors");
const { carriedHeaders, credential } = require("./request");

// Longer than the platform takes to answer that its store is away.
const TIMEOUT_MS = 60_000;
// Shorter than the time after which a router, or anything on the way, drops an idle connection.
const MAX_IDLE_MS = 15_000;
const MAX_IDLE_CONNECTIONS = 32;
// A function may pass on the headers of its own request, but these describe that request's connection.
const CONNECTION_HEADERS = ["connection", "content-length", "expect", "host", "transfer-encoding", "upgrade"];

/** @typedef {{status: number, headers: import("node:http").IncomingHttpHeaders, body: Buffer}} Reply */
/** @typedef {{method: string, path: string, headers?: Record<string, string>, body?: Uint8Array}} Request */

/** @type {ReturnType<typeof routerAt> | undefined} */
let router;

/** @param {string} address */
function routerAt(address) {
  const { protocol, hostname, port } = new URL(address);
  /** @type {Pick<typeof import("node:http"), "Agent" | "request">} */
  const client = protocol === "https:" ? require("node:https") : require("node:http");
  const agent = new client.Agent({ keepAlive: true, maxFreeSockets: MAX_IDLE_CONNECTIONS, timeout: MAX_IDLE_MS });
  return { address, client, agent, host: hostname.replace(/^\[|\]$/g, ""), port };
}

/**
 * Gives the reply to a GET that changes nothing, whatever its status.
 * @param {string} path
 */
function read(path) {
  return exchange({ method: "GET", path }, true);
}

/**
 * Gives the reply to a request that must not be sent twice, whatever its status.
 * @param {Request} request
 */
async function write(request) {
  // The router may have closed a kept connection while the function's code ran. Node.js notices that when it next
  // polls its sockets, which it surely does between two immediates.
  await new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
  return exchange(request, false);
}

/**
 * @param {Request} request
 * @param {boolean} mayRepeat
 * @returns {Promise<Reply>}
 */
function exchange(request, mayRepeat) {
  const { address, token } = credential();
  if (router?.address !== address) router = routerAt(address);
  const { client, agent, host, port } = router;
  const { method, path, body } = request;

  /** @type {Record<string, string>} */
  const headers = { ...carriedHeaders(), ...request.headers, "x-fissile-token": token };
  for (const name of CONNECTION_HEADERS) delete headers[name];
  if (body) headers["content-length"] = String(body.byteLength);

  return new Promise((resolve, reject) => {
    const sent = client.request({ agent, host, port, method, path, headers, timeout: TIMEOUT_MS }, (response) => {
      /** @type {Buffer[]} */
      const parts = [];
      response.on("data", (part) => parts.push(part));
      response.on("error", (error) => reject(unanswered(error)));
      response.on("end", () => {
        resolve({ status: response.statusCode ?? 0, headers: response.headers, body: Buffer.concat(parts) });
      });
    });
    sent.on("timeout", () => sent.destroy(new Error("timed out")));
    sent.on("error", (/** @type {NodeJS.ErrnoException} */ error) => {
      // Each repeat uses up a kept connection, so they come to an end.
      const wasClosed = sent.reusedSocket && (error.code === "ECONNRESET" || error.code === "EPIPE");
      if (mayRepeat && wasClosed) resolve(exchange(request, mayRepeat));
      else reject(unanswered(error));
    });
    sent.end(body);
  });
}

/** @param {NodeJS.ErrnoException} cause */
function unanswered(cause) {
  if (cause.syscall === "connect" || cause.syscall === "getaddrinfo" || cause.code === "ECONNREFUSED") {
    return new FissileError(`can't reach the platform: ${cause.message}`, 0, "unreachable", { cause });
  }
  const message = `the platform did not answer, and the request may have taken effect: ${cause.message}`;
  return new FissileError(message, 0, "no_response", { cause });
}

/**
 * Throws the refusal that any other status stands for.
 * @param {number} status
 * @param {Reply} reply
 */
function expect(status, reply) {
  if (reply.status === status) return reply;
  const { error, code } = refusal(reply);
  throw new (code === "version_conflict" ? VersionConflict : FissileError)(error, reply.status, code);
}

/**
 * Only the state API has codes, so any other refusal is named for its status.
 * @param {Reply} reply
 * @returns {{error: string, code: string}}
 */
function refusal({ status, body }) {
  const text = body.toString().trim();
  try {
    const { error, code } = JSON.parse(text);
    if (error && code) return { error, code };
  } catch {
    // It is a line of plain text.
  }
  const code = status === 413 ? "too_large" : (STATUS_CODES[status] ?? "refused").toLowerCase().replaceAll(" ", "_");
  return { error: text || `the platform answered ${status}`, code };
}

/**
 * The JSON of a reply that must be a 200.
 * @param {Reply} reply
 */
function expectJson(reply) {
  return JSON.parse(expect(200, reply).body.toString());
}

module.exports = { expect, expectJson, read, write };
