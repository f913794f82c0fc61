// Catches the `listen` calls of a function's HTTP servers, so that an application takes no port.
//
// Whether the code is an application is known only once it has run. So its calls are held back until
// then, and are made after all if it turns out to export a Fission handler.
"use strict";

const { EventEmitter } = require("node:events");
const http = require("node:http");
const net = require("node:net");

/** @typedef {(request: http.IncomingMessage, response: http.ServerResponse) => unknown} RequestListener */

/**
 * @typedef {object} CapturedServer
 * @property {http.Server} server
 * @property {number} [port] The port that it asked for.
 * @property {RequestListener} [firstListener] The one that it was made with, even if socket.io has wrapped it since.
 */

/** @typedef {{filepath: string, names: string[]}} Owner A package, and how stack traces name its files. */

/** @type {ListenCapture[]} The newest comes first. */
let captures = [];
/** @type {WeakMap<http.Server, RequestListener>} */
const firstListeners = new WeakMap();

/** Emits `listening` when a server has been told that it listens. */
class ListenCapture extends EventEmitter {
  /** @type {CapturedServer[]} Those that have been told so, in order. */
  servers = [];
  /** @type {http.Server[]} */
  #caught = [];
  /** @type {InstanceType<typeof import("./virtual-listener").VirtualListener>[]} */
  #held = [];

  /** @param {Owner} [owner] Only calls from its files are caught. Without it, all are. */
  constructor(owner) {
    super();
    this.owner = owner;
    captures.unshift(this);
  }

  get hasCaught() {
    return this.#caught.length > 0;
  }

  /** @param {unknown} listener */
  hasServerFor(listener) {
    return this.#caught.some((server) => firstListeners.get(server) === listener);
  }

  /**
   * @param {http.Server} server
   * @param {any[]} args Those of `listen`.
   */
  hold(server, args) {
    const { VirtualListener, requestedAddress } = require("./virtual-listener");
    const address = requestedAddress(args);
    this.#caught.push(server);
    server.once("listening", () => {
      this.servers.push({ server, port: address?.port, firstListener: firstListeners.get(server) });
      this.emit("listening");
    });
    if (address) this.#held.push(new VirtualListener(server, address, args));
    else net.Server.prototype.listen.apply(server, /** @type {any} */ (args));
  }

  /** Catches no more calls. */
  stop() {
    captures = captures.filter((capture) => capture !== this);
  }

  /** Stops, and makes the calls that were held back. */
  release() {
    this.stop();
    for (const listener of this.#held) listener.bind();
  }
}

/** The capture that the code which is calling `listen` belongs to. */
function findCapture() {
  if (captures.length === 0) return undefined;
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = Infinity;
  const stack = String(new Error().stack);
  Error.stackTraceLimit = limit;
  return captures.find(({ owner }) => !owner || owner.names.some((name) => stack.includes(name)));
}

/** @param {string} filepath A package that has been unloaded. */
function stopCaptures(filepath) {
  captures = captures.filter(({ owner }) => owner?.filepath !== filepath);
}

// These hide the methods that http.Server inherits, so other servers are untouched.
http.Server.prototype.listen = function (/** @type {any[]} */ ...args) {
  const capture = findCapture();
  if (!capture) return /** @type {any} */ (net.Server.prototype.listen.apply(this, /** @type {any} */ (args)));
  capture.hold(this, args);
  return this;
};

http.Server.prototype.on = function (/** @type {string} */ event, /** @type {any} */ listener) {
  if (event === "request" && !firstListeners.has(this)) firstListeners.set(this, listener);
  return /** @type {any} */ (EventEmitter.prototype.on.call(this, event, listener));
};

module.exports = { ListenCapture, stopCaptures };
