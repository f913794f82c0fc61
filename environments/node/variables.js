// Gives this process the variables of its function. No message here may hold a value.
"use strict";

const { readSettings } = require("./express");

const MAX_BYTES = 512 << 10;

/**
 * Why the field `variables` of a load request can't be used, if it can't.
 * @param {unknown} variables
 */
function findFault(variables) {
  if (typeof variables !== "object" || !variables || Array.isArray(variables)) return "variables must be an object";
  let size = 0;
  for (const [name, value] of Object.entries(variables)) {
    if (!name || name.includes("=") || name.includes("\0")) {
      return "a variable's name is empty, or holds '=' or a NUL byte";
    }
    if (typeof value !== "string" || value.includes("\0")) {
      return `the variable ${name} must be text without a NUL byte`;
    }
    size += Buffer.byteLength(name) + Buffer.byteLength(value);
  }
  return size > MAX_BYTES ? `the variables are larger than the limit of ${MAX_BYTES >> 10} KiB` : undefined;
}

/**
 * Sets them, and renews what the runtime has already worked out from the earlier ones. Node.js itself
 * follows `TZ`. Gives the reason if that fails.
 * @param {Record<string, string>} variables
 */
function apply(variables) {
  Object.assign(process.env, variables);
  try {
    readSettings();
    return undefined;
  } catch {
    return "the variable BODY_PARSER_LIMIT must be a size, such as 10mb";
  }
}

/**
 * The variables in the header `X-Fissile-Variables`, or nothing if it is malformed.
 * @param {string} header
 * @returns {Record<string, string> | undefined}
 */
function parseHeader(header) {
  try {
    const variables = JSON.parse(header);
    return findFault(variables) ? undefined : variables;
  } catch {
    return undefined;
  }
}

module.exports = { apply, findFault, parseHeader };
