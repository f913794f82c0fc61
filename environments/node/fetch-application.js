// Serves an object that has `fetch`, through Hono's adapter for Node.js.
"use strict";

const { nodeRequire } = require("./node-loader.cjs");

/**
 * @typedef {{incoming: import("node:http").IncomingMessage, outgoing: import("node:http").ServerResponse}} Bindings
 * @typedef {{fetch: (request: Request, bindings: Bindings, context: object) => Response | Promise<Response>}} FetchApp
 */

// The third argument of `fetch`. A promise goes on here without being asked to.
const CONTEXT = { waitUntil() {}, passThroughOnException() {} };

/**
 * @param {FetchApp} app
 * @param {boolean} ownsProcess
 * @returns {import("./listen-capture").RequestListener}
 */
function fetchListener(app, ownsProcess) {
  const { getRequestListener } = nodeRequire("@hono/node-server");
  // The adapter is fastest when it replaces the global Request and Response with lighter classes. Hono is
  // made for those, but for other code they break `instanceof` and `fetch(request)`.
  const isHono = "routes" in app && "basePath" in app;
  if (isHono && ownsProcess) {
    /** @type {(request: Request, bindings: Bindings) => unknown} */
    const respond = (request, bindings) => app.fetch(request, bindings, CONTEXT);
    return getRequestListener(respond, { errorHandler: reportError });
  }
  /** @type {(request: Request, bindings: Bindings) => unknown} */
  const respond = (request, bindings) => respondWithStandardClasses(app, request, bindings);
  return getRequestListener(respond, { errorHandler: reportError, overrideGlobalObjects: false });
}

/**
 * @param {FetchApp} app
 * @param {Request} light The adapter's stand-in for a request.
 * @param {Bindings} bindings
 */
async function respondWithStandardClasses(app, light, bindings) {
  const { url, method, headers, body, signal } = light;
  const options = { method, headers, body, signal, duplex: "half" };
  const request = new Request(url, options);
  // A request follows its signal only for as long as something refers to it.
  Object.assign(bindings.outgoing, { fetchRequest: request });
  const response = await app.fetch(request, bindings, CONTEXT);
  if (typeof response?.status !== "number") throw new TypeError("the application's fetch must return a Response");
  if (!response.body) return response;

  // The adapter would send a body that fails within its first chunks as if it were complete.
  const reader = response.body.getReader();
  reader.closed.catch((error) => {
    console.error("Function error:", error);
    bindings.outgoing.destroy();
  });
  return { status: response.status, headers: response.headers, body: { getReader: () => reader } };
}

/** @param {any} error */
function reportError(error) {
  if (error?.name === "RequestError") return new Response(`invalid request: ${error.message}`, { status: 400 });
  console.error("Function error:", error);
  return new Response("Internal server error", { status: 500 });
}

module.exports = { fetchListener };
