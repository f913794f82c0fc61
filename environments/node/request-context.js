// Remembers which request the running code serves, once the `fissile` module has asked for that.
//
// Before Node.js 24 an AsyncLocalStorage slows every promise down, so other functions get none.
"use strict";

/** @typedef {import("node:http").IncomingMessage} IncomingMessage */

/** @type {import("node:async_hooks").AsyncLocalStorage<IncomingMessage> | undefined} */
let storage;

/** Applies to the requests that start from now on. */
function trackRequests() {
  const { AsyncLocalStorage } = require("node:async_hooks");
  storage ??= new AsyncLocalStorage();
}

/**
 * @template T
 * @param {IncomingMessage} request
 * @param {() => T} work
 * @returns {T}
 */
function runForRequest(request, work) {
  if (!storage) return work();
  const tracker = storage;
  // The body's events come from the connection, which is older than the request.
  const emit = /** @type {(...args: any[]) => boolean} */ (request.emit.bind(request));
  request.emit = (/** @type {any[]} */ ...args) => tracker.run(request, emit, ...args);
  return tracker.run(request, work);
}

function currentRequest() {
  return storage?.getStore();
}

module.exports = { currentRequest, runForRequest, trackRequests };
