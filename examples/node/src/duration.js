"use strict";

// @ts-expect-error The builder installs this module.
const humanize = require("humanize-duration");

/**
 * Spells out the milliseconds in the route's `{ms}`.
 * @param {{request: import("node:http").IncomingMessage}} context
 */
module.exports = async ({ request }) => {
  const milliseconds = Number(request.headers["x-fission-params-ms"]);
  if (!Number.isFinite(milliseconds)) {
    return { status: 400, body: "Give a number of milliseconds\n" };
  }
  return { status: 200, body: `${humanize(milliseconds)}\n` };
};
