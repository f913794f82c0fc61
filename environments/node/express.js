// Express's request and response, without its router.
//
// Express changes the prototype of every request and response, which undoes V8's optimization of
// all of node:http. Here they are made with the right prototype to begin with.
"use strict";

const http = require("node:http");
const express = require("express");

const app = express();
app.disable("x-powered-by");

class Request extends http.IncomingMessage {
  originalUrl = "";
  baseUrl = "";
  params = {};
  /** @type {unknown} */
  body;
  /** @type {unknown} */
  res;
  /** @type {unknown} */
  next;
}

class Response extends http.ServerResponse {
  locals = Object.create(null);
}

Object.setPrototypeOf(Request.prototype, app.request);
Object.setPrototypeOf(Response.prototype, app.response);

const limit = process.env.BODY_PARSER_LIMIT || "1mb";
const parsers = [
  express.json({ limit }),
  express.urlencoded({ limit, extended: false }),
  express.raw({ limit }),
  express.text({ limit, type: "text/*" }),
];

/**
 * Sets `request.body`, if the body is of a type that Fission parses.
 * @param {express.Request} request
 * @param {express.Response} response
 * @param {(error?: any) => void} done
 */
function parseBody(request, response, done, next = 0) {
  parsers[next](request, response, (error) => {
    if (error || request.body !== undefined || next === parsers.length - 1) done(error);
    else parseBody(request, response, done, next + 1);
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

module.exports = { Request, Response, parseBody, sendText };
