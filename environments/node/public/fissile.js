// The module `fissile`, which functions can require or import.
"use strict";

const { currentRequest, trackRequests } = require("../request-context");

const CARRIED_HEADERS = ["x-fission-request-id", "traceparent", "tracestate"];
const TARGET = /^[a-z0-9][\w.:-]*(?:[/?]|$)/i;

trackRequests();

/**
 * Calls a function of the same namespace, with the id and trace context of the request being served.
 * @param {string} target `function[:alias or version][/path][?query]`
 * @param {RequestInit} [options] Those of `fetch`. A redirect is never followed.
 * @returns {Promise<Response>}
 */
async function call(target, options = {}) {
  if (typeof target !== "string" || !TARGET.test(target) || /^https?:\/\//i.test(target)) {
    throw new TypeError(`${JSON.stringify(target)} must start with a function's name, as in "orders/items?page=2"`);
  }
  const { FISSILE_CALL_URL: address, FISSILE_CALL_TOKEN: token } = process.env;
  if (!address || !token) {
    throw new Error("this function can't call others by name: it has no FISSILE_CALL_URL or FISSILE_CALL_TOKEN");
  }

  const headers = new Headers(options.headers);
  const served = currentRequest();
  for (const name of CARRIED_HEADERS) {
    const value = served?.headers[name];
    if (typeof value === "string" && !headers.has(name)) headers.set(name, value);
  }
  headers.set("x-fissile-token", token);
  // `fetch` would send the token to wherever a redirect leads.
  const init = { duplex: "half", ...options, headers, redirect: /** @type {const} */ ("manual") };
  return fetch(`${address}/${target}`, init);
}

module.exports = { call };
