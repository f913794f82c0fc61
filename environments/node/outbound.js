// Sends some of a function's outgoing connections to another address.
//
// `http`, `fetch` and the clients that are built on them all connect through `net.Socket`.
"use strict";

const net = require("node:net");

const ROUTER_NAME = /^router\.fission(\.svc(\.cluster\.local)?)?\.?$/i;

/** @typedef {(host: string, port: number) => {host: string, port: number} | {path: string} | undefined} Rule */

/** @type {Rule[]} */
const rules = [];

/** @param {Rule} rule Gives the address to connect to instead, if any. */
function redirectConnections(rule) {
  rules.push(rule);
  if (rules.length > 1) return;
  const connect = /** @type {(...args: any[]) => net.Socket} */ (net.Socket.prototype.connect);
  net.Socket.prototype.connect = function (/** @type {any[]} */ ...args) {
    // `net.connect` passes its arguments as one array.
    const given = Array.isArray(args[0]) ? args[0] : args;
    const [first, second] = given;
    const options = typeof first === "object" ? first : { port: first, host: typeof second === "string" ? second : "" };
    const address = options?.port && !options.path && findRedirect(options.host || "localhost", Number(options.port));
    if (!address) return connect.apply(this, args);
    const onConnect = given.find((argument) => typeof argument === "function");
    return connect.call(this, { ...options, ...address }, onConnect);
  };
}

/** @type {Rule} */
function findRedirect(host, port) {
  return rules.map((rule) => rule(host, port)).find(Boolean);
}

/**
 * Gives the router the names that it has in a cluster.
 * @param {string} address `<ip>:<port>`, with an IPv6 address in brackets.
 */
function redirectRouterNames(address) {
  const colon = address.lastIndexOf(":");
  const router = { host: address.slice(0, colon).replace(/^\[|\]$/g, ""), port: Number(address.slice(colon + 1)) };
  redirectConnections((host, port) => (port === 80 && ROUTER_NAME.test(host) ? router : undefined));
}

module.exports = { redirectConnections, redirectRouterNames };
