// Calls a Fission handler for one request, in whichever form it is written.
"use strict";

const { dispatch } = require("./dispatch");
const { fail, isWorkflowStep, parseRequest, sendText } = require("./express");
const { isStream, sendStream } = require("./stream-body");

/**
 * @typedef {import("express").Request} Request
 * @typedef {import("express").Response} Response
 * @typedef {{request: Request, response: Response}} Context
 * @typedef {(status?: number, body?: unknown, headers?: Record<string, string | string[]>) => void} Callback
 * @typedef {(...args: any[]) => any} Handler
 */

/**
 * @param {Handler} handler
 * @param {InstanceType<typeof import("./slots").Slots>} slots
 * @param {Request} request
 * @param {Response} response
 */
function invoke(handler, slots, request, response) {
  request.originalUrl = request.url;
  request.res = response;
  // Express reports the errors of `sendFile`, `format` and `render` here.
  request.next = (/** @type {any} */ error) => fail(response, error, error?.status);
  /** @param {() => void} next */
  const parse = (next) =>
    parseRequest(request, response, (error) => {
      if (error) sendText(response, error.status ?? 400, `invalid request body: ${error.message}`);
      else next();
    });
  dispatch(slots, request, response, parse, () => call(handler, request, response));
}

/**
 * @param {Handler} handler
 * @param {Request} request
 * @param {Response} response
 */
async function call(handler, request, response) {
  try {
    if (handler.length > 1) {
      /** @type {Callback} */
      const callback = (status, body, headers) => reply(response, status, body, headers);
      await handler({ request, response }, callback);
      return;
    }
    const result = await handler({ request, response });
    if (isWorkflowStep(request) && isPlainValue(result) && !response.headersSent) {
      response.json(result);
    } else if (result?.status && result !== response) {
      reply(response, result.status, result.body, result.headers);
    } else if ((typeof result === "string" || handler.length === 0) && !response.headersSent) {
      fail(response, "its result has no status; return {status, body, headers}");
    }
    // With no status, the function answers through `context.response`, now or later.
  } catch (error) {
    fail(response, error);
  }
}

/**
 * Whether a handler's result is a JSON value, and neither `{status, body, headers}` nor what a handler that answers
 * later happens to return, such as a timer or a stream.
 * @param {any} result
 */
function isPlainValue(result) {
  if (result === null || Array.isArray(result)) return true;
  if (typeof result !== "object") return ["string", "number", "boolean"].includes(typeof result);
  const prototype = Object.getPrototypeOf(result);
  const hasHttpStatus = /^[1-5]\d\d$/.test(result.status);
  return (prototype === Object.prototype || prototype === null) && !hasHttpStatus;
}

/**
 * @param {Response} response
 * @param {Parameters<Callback>} answer
 */
function reply(response, ...[status, body, headers]) {
  if (!status) return;
  try {
    if (headers) response.set(headers);
    response.status(Number(status));
    if (isStream(body)) sendStream(body, response).catch((error) => fail(response, error));
    else response.send(body);
  } catch (error) {
    fail(response, error);
  }
}

module.exports = { invoke };
