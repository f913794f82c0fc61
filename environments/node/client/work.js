// Queued calls, and events.
"use strict";

const { expect, expectJson, read, write } = require("./api");
const { FissileError } = require("./errors");
const { checkOptions, duration, functionUrl, toBytes, toJson } = require("./request");

const INVOCATION_ID = /^(?:asyncinv\/)?([0-9a-f]{32})$/;
const STATUSES_WITHOUT_BODY = [204, 205, 304];

/** @typedef {{json?: unknown, data?: string | Uint8Array}} Content */

/**
 * @typedef {object} CallOptions
 * @property {string} [method] POST if there is `json` or `data`, and otherwise GET.
 * @property {Record<string, unknown> | URLSearchParams} [params]
 * @property {Record<string, string> | Headers} [headers]
 * @property {number | Date} [delay] In seconds, or the time to wait for.
 * @property {string} [dedupKey]
 */

/**
 * Queues a call to a function of the same namespace, and gives its id once the call is on disk.
 * @param {string} target `function[:alias or version][/path][?query]`
 * @param {Content & CallOptions} [options]
 * @returns {Promise<string>}
 */
async function enqueue(target, options = {}) {
  checkOptions(options, ["method", "params", "headers", "json", "data", "delay", "dedupKey"]);
  const url = functionUrl(target);
  const query = queryOf(options.params ?? {});
  if (query) url.search += url.search ? `&${query}` : query;

  const { headers, body } = content(options);
  for (const [name, value] of entriesOf(options.headers ?? {})) headers[name.toLowerCase()] = value;
  headers["x-fission-invoke-mode"] = "async";
  if (options.delay !== undefined) headers["x-fissile-delay"] = delayOf(options.delay);
  if (options.dedupKey !== undefined) {
    if (typeof options.dedupKey !== "string") throw new TypeError("dedupKey must be a string");
    // Node.js writes a header's characters as single bytes.
    headers["x-fission-dedup-key"] = Buffer.from(options.dedupKey).toString("latin1");
  }

  const method = options.method ?? (body ? "POST" : "GET");
  const request = { method, path: url.pathname + url.search, headers, body };
  const id = expect(202, await write(request)).headers["x-fission-invocation-id"];
  if (!id) throw new FissileError("the router ran the call at once, and did not queue it", 202, "not_queued");
  return String(id);
}

/**
 * Where a queued call stands. Its `state` is pending, running, succeeded, failed or cancelled.
 * @param {string} id
 * @returns {Promise<Record<string, any>>}
 */
async function status(id) {
  return expectJson(await read(invocationPath(id)));
}

/**
 * The answer to a queued call whatever its status, or null while the call has not ended.
 * @param {string} id
 * @returns {Promise<Response | null>}
 */
async function result(id) {
  const reply = await read(`${invocationPath(id)}/result`);
  if (reply.status === 202) return null;
  const { headers, body } = expect(200, reply);
  if (headers["x-fissile-truncated"]) {
    throw new FissileError("the call's answer was too long to be kept whole", reply.status, "result_truncated");
  }
  const init = { status: Number(headers["x-fissile-status"]), headers: /** @type {Record<string, string>} */ (headers) };
  return new Response(STATUSES_WITHOUT_BODY.includes(init.status) ? null : new Uint8Array(body), init);
}

/**
 * Cancels a queued call that has not ended, and gives its status.
 * @param {string} id
 * @returns {Promise<Record<string, any>>}
 */
async function cancel(id) {
  return expectJson(await write({ method: "DELETE", path: invocationPath(id) }));
}

/**
 * Adds an event to a topic of the same namespace, and gives its number once it is on disk.
 * @param {string} topic
 * @param {Content & {key?: string, contentType?: string}} [options]
 * @returns {Promise<number>}
 */
async function publish(topic, options = {}) {
  checkOptions(options, ["json", "data", "key", "contentType"]);
  const { headers, body } = content(options);
  if (options.contentType !== undefined) headers["content-type"] = options.contentType;
  const path = `/v1/eventing/topic/publish?${queryOf({ topic, key: options.key })}`;
  return expectJson(await write({ method: "POST", path, headers, body })).seq;
}

/**
 * @param {Content} options
 * @returns {{headers: Record<string, string>, body?: Uint8Array}}
 */
function content({ json, data }) {
  if (json !== undefined && data !== undefined) throw new TypeError("give either json or data, not both");
  if (json !== undefined) return { headers: { "content-type": "application/json" }, body: toJson(json) };
  return { headers: {}, body: data === undefined ? undefined : toBytes(data) };
}

/**
 * A list gives its parameter several times, and null or undefined leaves it out.
 * @param {Record<string, unknown> | URLSearchParams} params
 */
function queryOf(params) {
  const query = new URLSearchParams();
  for (const [name, values] of entriesOf(params)) {
    for (const value of [values ?? []].flat()) query.append(name, String(value));
  }
  return query.toString();
}

/**
 * @param {object} fields A plain object, or one such as `Headers` that has no properties to list.
 * @returns {Iterable<[string, any]>}
 */
function entriesOf(fields) {
  return Symbol.iterator in fields ? /** @type {Iterable<[string, any]>} */ (fields) : Object.entries(fields);
}

/** @param {number | Date} delay */
function delayOf(delay) {
  if (!(delay instanceof Date)) return duration("delay", delay);
  if (Number.isNaN(delay.getTime())) throw new RangeError("delay is an invalid Date");
  return delay.toISOString();
}

/** @param {string} id */
function invocationPath(id) {
  const match = INVOCATION_ID.exec(id);
  if (!match) throw new TypeError(`${JSON.stringify(id)} is not the id of a queued call`);
  return `/v1/async/invocations/${match[1]}`;
}

module.exports = { cancel, enqueue, publish, result, status };
