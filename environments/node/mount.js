// Tells an application the prefix that its route has stripped, and keeps its redirects under that prefix.
"use strict";

/**
 * @typedef {import("node:http").IncomingMessage & {baseUrl?: string, originalUrl?: string, app?: unknown}} Request
 * @typedef {import("node:http").ServerResponse} Response
 */

const ORIGIN = /^https?:\/\/[^/?#]*/i;

/**
 * @param {Request} request
 * @param {Response} [response] An upgrade has none.
 */
function presentMount(request, response) {
  const mount = request.headers["x-forwarded-prefix"];
  if (typeof mount !== "string" || !mount) return;
  // Express's router builds on these two, as it does in an application that is mounted in another.
  request.baseUrl = mount;
  request.originalUrl = mount + urlBelowMount(request);
  if (response) rewriteLocation(request, response, mount);
}

/**
 * The router sends `/` for both `/shop` and `/shop/`. `express.static` redirects from the first to the second.
 * @param {Request} request
 */
function urlBelowMount({ url = "/", headers }) {
  const fullUrl = headers["x-fission-full-url"];
  const isRoot = url === "/" || url.startsWith("/?");
  return isRoot && typeof fullUrl === "string" && !fullUrl.split("?", 1)[0].endsWith("/") ? url.slice(1) : url;
}

/**
 * @param {Request} request
 * @param {Response} response
 * @param {string} mount
 */
function rewriteLocation(request, response, mount) {
  /** @type {(value: unknown) => any} */
  const rewrite = (value) => (Array.isArray(value) ? value.map(rewrite) : underMount(value, request, mount));
  // Node.js also calls `writeHead` for a response whose head is implicit.
  response.writeHead = (/** @type {any[]} */ ...args) => {
    const location = response.getHeader("location");
    if (location !== undefined && !response.headersSent) response.setHeader("Location", rewrite(location));
    const headers = args.at(-1);
    if (headers && typeof headers === "object") args[args.length - 1] = mapLocation(headers, rewrite);
    return Object.getPrototypeOf(response).writeHead.apply(response, args);
  };
}

/**
 * Leaves the original alone, since an application may use it for many responses.
 * @param {Record<string, unknown> | unknown[]} headers In any form that `writeHead` takes.
 * @param {(location: unknown) => unknown} rewrite
 * @returns {unknown}
 */
function mapLocation(headers, rewrite) {
  const isLocation = (/** @type {unknown} */ name) => typeof name === "string" && name.toLowerCase() === "location";
  if (!Array.isArray(headers)) {
    const name = Object.keys(headers).find(isLocation);
    return name ? { ...headers, [name]: rewrite(headers[name]) } : headers;
  }
  if (Array.isArray(headers[0])) return headers.map((pair) => mapLocation(/** @type {unknown[]} */ (pair), rewrite));
  return headers.map((value, index) => (index % 2 === 1 && isLocation(headers[index - 1]) ? rewrite(value) : value));
}

/**
 * @param {unknown} location
 * @param {Request} request
 * @param {string} mount
 */
function underMount(location, request, mount) {
  const text = String(location);
  if (text.startsWith("/")) return text.startsWith("//") ? text : prefixed(text, mount);
  // Express knows its mount point, so a full URL from it means what it says.
  const origin = request.app ? undefined : text.match(ORIGIN)?.[0];
  return origin && isOwnOrigin(origin, request) ? origin + prefixed(text.slice(origin.length), mount) : location;
}

/**
 * @param {string} path With any query and fragment.
 * @param {string} mount
 */
function prefixed(path, mount) {
  const isUnderMount = path.startsWith(mount) && /^([/?#]|$)/.test(path.slice(mount.length));
  return isUnderMount ? path : mount + path;
}

/**
 * @param {string} origin
 * @param {Request} request
 */
function isOwnOrigin(origin, { socket, headers }) {
  const own = `${/** @type {any} */ (socket).encrypted ? "https" : "http"}://${headers.host}`;
  return URL.canParse(origin) && URL.canParse(own) && new URL(origin).origin === new URL(own).origin;
}

module.exports = { presentMount };
