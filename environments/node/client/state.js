// The function's keyspace. The function needs `--state`.
"use strict";

const { expect, expectJson, read, write } = require("./api");
const { VersionConflict } = require("./errors");
const { checkOptions, duration, toBytes, toJson } = require("./request");

const VERSION_HEADER = "x-fission-state-version";
const TTL_HEADER = "x-fission-state-ttl";
const PAGE_KEYS = 1000;
const UPDATE_MS = 30_000;
const FIRST_BACKOFF_MS = 2;
const MAX_BACKOFF_MS = 250;

/**
 * @typedef {object} WriteOptions
 * @property {number} [ttl] In seconds. Without it the keyspace's default applies, and 0 means for ever.
 * @property {number} [ifVersion] Rejects with `VersionConflict` unless the key has this version. 0 means "absent".
 */

/**
 * A key's bytes and version, or null if it is absent.
 * @param {string} key
 * @returns {Promise<{value: Buffer, version: number, json(): any} | null>}
 */
async function entry(key) {
  const reply = await read(pathOf(key));
  // A 404 that is not the state API's own says nothing of the key.
  if (reply.status === 404 && reply.body.includes('"not_found"')) return null;
  const { headers, body } = expect(200, reply);
  return { value: body, version: Number(headers[VERSION_HEADER]), json: () => JSON.parse(body.toString()) };
}

/**
 * A key's JSON value, or `fallback` if it is absent.
 * @param {string} key
 * @param {unknown} [fallback]
 * @returns {Promise<any>}
 */
async function get(key, fallback = null) {
  const found = await entry(key);
  return found ? found.json() : fallback;
}

/**
 * Stores a value as JSON, and gives the key's new version.
 * @param {string} key
 * @param {unknown} value
 * @param {WriteOptions} [options]
 */
async function set(key, value, options) {
  return setBytes(key, toJson(value), options);
}

/**
 * Stores bytes as they are, and gives the key's new version.
 * @param {string} key
 * @param {string | Uint8Array} value
 * @param {WriteOptions} [options]
 */
async function setBytes(key, value, options = {}) {
  return put(key, toBytes(value), headersOf(options, ["ttl", "ifVersion"]));
}

/**
 * @param {string} key
 * @param {Uint8Array} body
 * @param {Record<string, string>} headers
 */
async function put(key, body, headers) {
  const reply = await write({ method: "PUT", path: pathOf(key), headers, body });
  return Number(expect(204, reply).headers[VERSION_HEADER]);
}

/**
 * Deletes a key, which need not exist.
 * @param {string} key
 * @param {Pick<WriteOptions, "ifVersion">} [options]
 */
async function remove(key, options = {}) {
  expect(204, await write({ method: "DELETE", path: pathOf(key), headers: headersOf(options, ["ifVersion"]) }));
}

/**
 * Adds to a key's integer, which starts at 0, and gives the sum. `ttl` counts only for a new key.
 * @param {string} key
 * @param {number} [by]
 * @param {Pick<WriteOptions, "ttl">} [options]
 * @returns {Promise<number>}
 */
async function increment(key, by = 1, options = {}) {
  if (!Number.isSafeInteger(by)) throw new TypeError("an increment must be an integer");
  const headers = headersOf(options, ["ttl"]);
  const reply = await write({ method: "POST", path: `${pathOf(key)}/increment`, headers, body: toJson({ by }) });
  return expectJson(reply).value;
}

/**
 * All keys that begin with `prefix`, in the order of their bytes.
 * @param {string} [prefix]
 * @returns {Promise<string[]>}
 */
async function keys(prefix = "") {
  const found = [];
  const query = new URLSearchParams({ prefix, limit: String(PAGE_KEYS) });
  for (;;) {
    const page = expectJson(await read(`/v1/state?${query}`));
    found.push(...page.keys);
    if (page.cursor === undefined) return found;
    query.set("cursor", page.cursor);
  }
}

/**
 * Replaces a key's JSON value, or `fallback`, with what `change` makes of it, and gives the new value.
 *
 * If somebody else writes the key meanwhile, it starts again. So `change` may run several times.
 * Without a `ttl`, a key that exists keeps its expiry.
 * @template T
 * @param {string} key
 * @param {(value: any) => T | Promise<T>} change
 * @param {unknown} [fallback]
 * @param {Pick<WriteOptions, "ttl">} [options]
 * @returns {Promise<T>}
 */
async function update(key, change, fallback = null, options = {}) {
  const expiry = { [TTL_HEADER]: "keep", ...headersOf(options, ["ttl"]) };
  const deadline = performance.now() + UPDATE_MS;
  for (let backoff = FIRST_BACKOFF_MS; ; backoff = Math.min(backoff * 2, MAX_BACKOFF_MS)) {
    const found = await entry(key);
    // `change` may alter its argument, which a later attempt must not see.
    const value = await change(found ? found.json() : structuredClone(fallback));
    try {
      await put(key, toJson(value), { ...expiry, "if-match": String(found?.version ?? 0) });
      return value;
    } catch (error) {
      if (!(error instanceof VersionConflict) || performance.now() > deadline) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, Math.random() * backoff));
  }
}

/** @param {string} key */
function pathOf(key) {
  if (typeof key !== "string") throw new TypeError(`a key must be a string, and not ${typeof key}`);
  // Dots are escaped, so that nothing on the way takes the key `..` for a folder.
  return `/v1/state/${encodeURIComponent(key).replaceAll(".", "%2E")}`;
}

/**
 * @param {WriteOptions} options
 * @param {string[]} known
 */
function headersOf(options, known) {
  checkOptions(options, known);
  /** @type {Record<string, string>} */
  const headers = {};
  if (options.ttl !== undefined) headers[TTL_HEADER] = duration("ttl", options.ttl);
  if (options.ifVersion !== undefined) headers["if-match"] = String(options.ifVersion);
  return headers;
}

module.exports = { delete: remove, entry, get, increment, keys, set, setBytes, update };
