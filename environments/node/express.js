// Express's request and response, without its router.
//
// Express changes the prototype of every request and response, which undoes V8's optimization of
// all of node:http. Here they are made with the right prototype to begin with.
"use strict";

const http = require("node:http");

const IS_EXPRESS_4 = process.env.FISSILE_EXPRESS === "4";
/** @type {typeof import("express")} */
const express = require(IS_EXPRESS_4 ? "express4" : "express");

const app = express();
app.disable("x-powered-by");

class Request extends http.IncomingMessage {
  originalUrl = "";
  baseUrl = "";
  params = {};
  /** @type {unknown} */
  body;
  /**
   * The bytes that `body` was parsed from.
   * @type {Buffer | undefined}
   */
  rawBody;
  /** @type {unknown} */
  res;
  /** @type {unknown} */
  next;
}

class Response extends http.ServerResponse {
  locals = Object.create(null);
  /**
   * Called when the response is ended. Node.js has no event for that once the connection has closed.
   * @type {(() => void) | undefined}
   */
  onEnd;

  /** @param {any[]} args */
  end(...args) {
    super.end(...args);
    this.onEnd?.();
    return this;
  }
}

Object.setPrototypeOf(Request.prototype, app.request);
Object.setPrototypeOf(Response.prototype, app.response);

/** @type {import("express").RequestHandler[]} */
let parsers = [];
/**
 * Those for the steps of workflows, which are made at the first step.
 * @type {import("express").RequestHandler[] | undefined}
 */
let stepParsers;
readSettings();

/** Sets Express up from this process's variables. It throws if `BODY_PARSER_LIMIT` is no size. */
function readSettings() {
  app.set("env", process.env.NODE_ENV || "development");
  parsers = makeParsers("1mb", true);
  stepParsers = undefined;
}

/**
 * @param {string} defaultLimit
 * @param {boolean} strict Whether JSON must be an object or an array.
 */
function makeParsers(defaultLimit, strict) {
  const options = { limit: process.env.BODY_PARSER_LIMIT || defaultLimit, verify: keepRawBody };
  /** @type {import("express").RequestHandler[]} */
  const made = [
    express.json({ ...options, strict }),
    express.urlencoded({ ...options, extended: false }),
    express.raw(options),
    express.text({ ...options, type: "text/*" }),
  ];
  // Express 5 has a getter for the query instead.
  if (IS_EXPRESS_4) made.unshift(/** @type {any} */ (express).query(app.get("query parser fn")));
  return made;
}

/**
 * Whether the request is a step of a workflow. The router lets nobody else send this header.
 * @param {http.IncomingMessage} request
 */
function isWorkflowStep(request) {
  return request.headers["x-fission-workflow-run"] !== undefined;
}

/**
 * @param {http.IncomingMessage & {rawBody?: Buffer}} request
 * @param {http.ServerResponse} _response
 * @param {Buffer} bytes
 */
function keepRawBody(request, _response, bytes) {
  request.rawBody = bytes;
}

/**
 * Sets `request.body`, if the body is of a type that Fission parses. Express 4 sets it to `{}` otherwise.
 * @param {import("express").Request} request
 * @param {import("express").Response} response
 * @param {(error?: any) => void} done
 */
function parseRequest(request, response, done) {
  const { headers } = request;
  const hasBody = headers["content-length"] !== undefined || headers["transfer-encoding"] !== undefined;
  if (hasBody || IS_EXPRESS_4) runParsers(request, response, done, 0);
  else done();
}

/**
 * @param {import("express").Request} request
 * @param {import("express").Response} response
 * @param {(error?: any) => void} done
 * @param {number} next
 */
function runParsers(request, response, done, next) {
  // A step's input may be any JSON value, and as large as a run's document.
  const chosen = isWorkflowStep(request) ? (stepParsers ??= makeParsers("8mb", false)) : parsers;
  chosen[next](request, response, (error) => {
    const isParsed = !IS_EXPRESS_4 && request.body !== undefined;
    if (error || isParsed || next === chosen.length - 1) done(error);
    else runParsers(request, response, done, next + 1);
  });
}

/**
 * Replies in the runtime's own name.
 * @param {http.ServerResponse} response
 * @param {number} status
 */
function sendText(response, status, text = "") {
  const length = Buffer.byteLength(text);
  response.writeHead(status, { "Content-Type": "text/plain; charset=utf-8", "Content-Length": length });
  response.end(text);
}

/**
 * Logs a function's error, and ends its response.
 * @param {http.ServerResponse} response
 * @param {unknown} error
 */
function fail(response, error, status = 500) {
  console.error("Function error:", error);
  if (!response.headersSent) {
    for (const name of response.getHeaderNames()) response.removeHeader(name);
    sendText(response, status, status === 500 ? "Internal server error" : "");
  } else if (!response.writableEnded) {
    // A body that was cut short must not look complete.
    response.destroy();
  }
}

module.exports = { Request, Response, fail, isWorkflowStep, parseRequest, readSettings, sendText };
