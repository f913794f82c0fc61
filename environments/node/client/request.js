// The parts of a request that calls, queued calls, topics and state have in common.
"use strict";

const { currentRequest } = require("../request-context");

const CARRIED_HEADERS = ["x-fission-request-id", "traceparent", "tracestate"];
const TARGET = /^[a-z0-9][\w.:-]*(?:[/?]|$)/i;

/** The URL for calls, and the function's token. */
function credential() {
  const { FISSILE_CALL_URL: address, FISSILE_CALL_TOKEN: token } = process.env;
  if (!address || !token) {
    throw new Error("this function can't call the platform: it has no FISSILE_CALL_URL or FISSILE_CALL_TOKEN");
  }
  return { address, token };
}

/** @param {string} target `function[:alias or version][/path][?query]` */
function functionUrl(target) {
  if (typeof target !== "string" || !TARGET.test(target) || /^https?:\/\//i.test(target)) {
    throw new TypeError(`${JSON.stringify(target)} must start with a function's name, as in "orders/items?page=2"`);
  }
  return new URL(`${credential().address}/${target}`);
}

/** The id and the trace context of the request that is being served. */
function carriedHeaders() {
  /** @type {Record<string, string>} */
  const headers = {};
  const served = currentRequest();
  for (const name of CARRIED_HEADERS) {
    const value = served?.headers[name];
    if (typeof value === "string") headers[name] = value;
  }
  return headers;
}

/**
 * Refuses an option that would be ignored, such as `body` for `data`, since a call would then lose its input.
 * @param {object} options
 * @param {string[]} known
 */
function checkOptions(options, known) {
  if (typeof options !== "object" || !options) throw new TypeError(`the options must be an object, of ${known}`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`there is no option "${unknown}"; there are ${known.join(", ")}`);
}

/**
 * In Go's syntax. It is rounded up, since a TTL of 0 means for ever.
 * @param {string} name
 * @param {number} seconds
 */
function duration(name, seconds) {
  if (!Number.isFinite(seconds) || seconds < 0) throw new RangeError(`${name} must be a number of seconds, 0 or more`);
  return `${Math.ceil(seconds * 1000)}ms`;
}

/** @param {unknown} value */
function toJson(value) {
  const text = JSON.stringify(value);
  if (text === undefined) throw new TypeError(`a value of the type ${typeof value} can't be written as JSON`);
  return Buffer.from(text);
}

/** @param {string | Uint8Array} value */
function toBytes(value) {
  if (value instanceof Uint8Array) return value;
  if (typeof value === "string") return Buffer.from(value);
  throw new TypeError("data must be a string or bytes; other values can be sent as JSON");
}

module.exports = { carriedHeaders, checkOptions, credential, duration, functionUrl, toBytes, toJson };
