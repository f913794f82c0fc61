// The module `fissile`, which functions can require or import.
"use strict";

const { FissileError, RunFailed, VersionConflict } = require("../client/errors");
const { carriedHeaders, credential, functionUrl } = require("../client/request");
const { trackRequests } = require("../request-context");

trackRequests();

/**
 * Calls a function of the same namespace, with the id and trace context of the request being served.
 * @param {string} target `function[:alias or version][/path][?query]`
 * @param {RequestInit} [options] Those of `fetch`. A redirect is never followed.
 * @returns {Promise<Response>}
 */
async function call(target, options = {}) {
  const url = functionUrl(target);
  const headers = new Headers(options.headers);
  for (const [name, value] of Object.entries(carriedHeaders())) {
    if (!headers.has(name)) headers.set(name, value);
  }
  headers.set("x-fissile-token", credential().token);
  // `fetch` would send the token to wherever a redirect leads.
  const init = { duplex: "half", ...options, headers, redirect: /** @type {const} */ ("manual") };
  return fetch(url, init);
}

/**
 * Stands in for a file's functions, and loads it at the first call, so that a start doesn't pay for it.
 * @template {Record<string, (...args: any[]) => unknown>} Functions
 * @param {() => Functions} load
 * @param {(keyof Functions)[]} names
 * @returns {Functions}
 */
function lazily(load, names) {
  /** @type {Functions | undefined} */
  let loaded;
  const standIns = names.map((name) => [name, (/** @type {any[]} */ ...args) => (loaded ??= load())[name](...args)]);
  return Object.fromEntries(standIns);
}

const { cancel, enqueue, publish, result, status } = lazily(
  () => require("../client/work"),
  ["cancel", "enqueue", "publish", "result", "status"],
);
const state = lazily(
  () => require("../client/state"),
  ["delete", "entry", "get", "increment", "keys", "set", "setBytes", "update"],
);
const workflows = {
  ...lazily(() => require("../client/workflows"), ["cancel", "signal", "start", "status", "wait"]),
  RunFailed,
};

// An ES module can import only the names that Node.js finds in this one literal.
module.exports = {
  call,
  cancel,
  enqueue,
  publish,
  result,
  state,
  status,
  workflows,
  VersionConflict,
  Error: FissileError,
};
