// Starts and follows runs of the workflows of the function's namespace.
"use strict";

const { expect, expectJson, read, write } = require("./api");
const { RunFailed } = require("./errors");
const { checkOptions, duration, toJson } = require("./request");

const RUNS = "/v1/workflow/runs";
const RUN_ID = /^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/;
// The platform waits for no longer in one request.
const LONGEST_POLL_SECONDS = 10;

/**
 * Gives the run's id once it is on disk. If a run of the workflow has this key, it gives that one's.
 * @param {string} name
 * @param {unknown} [input]
 * @param {{key?: string}} [options]
 * @returns {Promise<string>}
 */
async function start(name, input, options = {}) {
  const query = keyQuery(options);
  query.set("workflow", name);
  const reply = await post(`${RUNS}?${query}`, input);
  // An earlier run with the key may have ended, which is a 200.
  return JSON.parse(expect(reply.status === 200 ? 200 : 202, reply).body.toString()).id;
}

/**
 * Where a run stands. Its `phase` is Pending, Running, Succeeded, Failed, Cancelled or TimedOut.
 * @param {string} id
 * @returns {Promise<Record<string, any>>}
 */
async function status(id) {
  return expectJson(await read(runPath(id)));
}

/**
 * Gives the run's output. It rejects with `RunFailed`, or with a `TimeoutError` if the run is still going on.
 * @param {string} id
 * @param {number} [timeout] In seconds.
 * @returns {Promise<any>}
 */
async function wait(id, timeout) {
  if (timeout !== undefined) duration("timeout", timeout);
  const deadline = performance.now() + (timeout ?? Infinity) * 1000;
  for (;;) {
    const seconds = Math.max(0, Math.min((deadline - performance.now()) / 1000, LONGEST_POLL_SECONDS));
    const run = expectJson(await read(`${runPath(id)}?wait=${duration("timeout", seconds)}`));
    if (run.phase === "Succeeded") return run.output ?? null;
    if (run.phase !== "Pending" && run.phase !== "Running") throw new RunFailed(run);
    if (performance.now() >= deadline) throw new DOMException(`the run ${run.id} has not ended yet`, "TimeoutError");
  }
}

/**
 * Returns once the signal is on disk. Of several that have the same name and key, only the first counts.
 * @param {string} id
 * @param {string} name
 * @param {unknown} [payload]
 * @param {{key?: string}} [options]
 * @returns {Promise<void>}
 */
async function signal(id, name, payload, options = {}) {
  expect(202, await post(`${runPath(id)}/signals/${encodeURIComponent(name)}?${keyQuery(options)}`, payload));
}

/**
 * Ends a run, and gives its status.
 * @param {string} id
 * @returns {Promise<Record<string, any>>}
 */
async function cancel(id) {
  return expectJson(await post(`${runPath(id)}/cancel`, undefined));
}

/**
 * @param {string} path
 * @param {unknown} value
 */
function post(path, value) {
  const body = value === undefined ? undefined : toJson(value);
  return write({ method: "POST", path, headers: { "content-type": "application/json" }, body });
}

/** @param {{key?: string}} options */
function keyQuery(options) {
  checkOptions(options, ["key"]);
  if (options.key === undefined) return new URLSearchParams();
  if (typeof options.key !== "string") throw new TypeError("key must be a string");
  return new URLSearchParams({ key: options.key });
}

/** @param {string} id */
function runPath(id) {
  if (!RUN_ID.test(id)) throw new TypeError(`${JSON.stringify(id)} is not the id of a run`);
  return `${RUNS}/${id}`;
}

module.exports = { cancel, signal, start, status, wait };
