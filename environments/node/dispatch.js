// Runs a function's code for one request, in one of the function's slots.
"use strict";

const { Completion } = require("./completion");
const { admit, takeDeclineToken } = require("./decline");
const { runForRequest } = require("./request-context");

/**
 * @param {InstanceType<typeof import("./slots").Slots>} slots
 * @param {import("node:http").IncomingMessage} request
 * @param {import("node:http").ServerResponse} response
 * @param {(next: () => void) => void} readBody Calls `next`, unless it has refused the request.
 * @param {() => Promise<void> | undefined} work Neither throws nor rejects.
 */
function dispatch(slots, request, response, readBody, work) {
  const token = takeDeclineToken(request);
  const isWithheld = token !== undefined && request.headers.expect !== undefined;
  const start = () => {
    const { socket } = request;
    if (socket.readableEnded || socket.destroyed) {
      // The caller left while its request waited.
      socket.destroy();
      slots.release();
      return;
    }
    const completion = new Completion(request, response, () => slots.release());
    const run = () => {
      const pending = runForRequest(request, work);
      if (pending) pending.then(() => completion.returned());
      else completion.returned();
    };
    if (isWithheld) {
      removeExpect(request);
      response.writeContinue();
      readBody(run);
    } else {
      run();
    }
  };
  // A body that is on its way is read before the wait, since a hang-up can't be seen behind unread data.
  if (isWithheld) admit(slots, token, response, start);
  else readBody(() => admit(slots, token, response, start));
}

/**
 * Removes the router's `Expect`, with which a function could not pass the headers on to `fetch`.
 * @param {import("node:http").IncomingMessage} request
 */
function removeExpect({ headers, rawHeaders }) {
  delete headers.expect;
  // Node.js has noted the raw list's length, so the pair is renamed instead.
  const index = rawHeaders.findIndex((text, at) => at % 2 === 0 && text.toLowerCase() === "expect");
  rawHeaders[index] = "X-Fissile-Expect";
}

module.exports = { dispatch };
