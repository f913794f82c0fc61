// Hands requests and upgrades to an application: one that a script exports, or a server that it has started.
"use strict";

const http = require("node:http");
const { presentCaller } = require("./caller");
const { dispatch } = require("./dispatch");
const { isExpress } = require("./exported");
const { fail } = require("./express");
const { fetchListener } = require("./fetch-application");
const { presentMount } = require("./mount");

/**
 * @typedef {import("./listen-capture").CapturedServer} CapturedServer
 * @typedef {import("./listen-capture").RequestListener} RequestListener
 * @typedef {InstanceType<typeof import("./listen-capture").ListenCapture>} ListenCapture
 * @typedef {{Request: new (...args: any[]) => object, Response: new (...args: any[]) => object}} MessageClasses
 */

/** @type {MessageClasses} */
const PLAIN_CLASSES = { Request: http.IncomingMessage, Response: http.ServerResponse };

class Application {
  #capture;
  /** @type {CapturedServer | undefined} */
  #exported;
  /** @type {http.Server} */
  #server;
  messageClasses = PLAIN_CLASSES;

  /**
   * @param {CapturedServer | undefined} exported
   * @param {ListenCapture} capture It must have a server if nothing is exported.
   */
  constructor(exported, capture) {
    this.#exported = exported;
    this.#capture = capture;
    this.#server = this.#chooseServer();
    capture.on("listening", () => (this.#server = this.#chooseServer()));
  }

  /**
   * @param {import("./exported").Export | undefined} found
   * @param {ListenCapture} capture
   * @param {boolean} ownsProcess
   */
  static async create(found, capture, ownsProcess) {
    return new Application(found && (await serverOf(found, ownsProcess)), capture);
  }

  get takesUpgrades() {
    return this.#upgradeServer() !== undefined;
  }

  /**
   * @param {InstanceType<typeof import("./slots").Slots>} slots
   * @param {http.IncomingMessage} request
   * @param {http.ServerResponse} response
   */
  answer(slots, request, response) {
    // These change nothing unless the host has many functions, and so made the two for a handler.
    Object.setPrototypeOf(request, this.messageClasses.Request.prototype);
    Object.setPrototypeOf(response, this.messageClasses.Response.prototype);
    // An own property, because Express changes the prototype on the way into a mounted application.
    response.end = endAndReport;
    presentCaller(request);
    presentMount(request, response);
    dispatch(slots, request, response, leaveBodyUnread, () => callListeners(this.#server, request, response));
  }

  /**
   * @param {http.IncomingMessage} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head
   */
  upgrade(request, socket, head) {
    Object.setPrototypeOf(request, http.IncomingMessage.prototype);
    presentCaller(request);
    presentMount(request);
    this.#upgradeServer()?.emit("upgrade", request, socket, head);
  }

  /** A script may start other servers too, such as one for its metrics. */
  #chooseServer() {
    const { servers } = this.#capture;
    const exported = this.#exported;
    const chosen = exported
      ? (servers.find(({ firstListener }) => firstListener === exported.firstListener) ?? exported)
      : (servers.find(({ port }) => port === Number(process.env.PORT)) ??
        servers.find(({ firstListener }) => isExpress(firstListener)) ??
        servers[0]);
    this.messageClasses = isExpress(chosen.firstListener) ? expressClasses(chosen.firstListener) : PLAIN_CLASSES;
    return chosen.server;
  }

  #upgradeServer() {
    const servers = [this.#server, ...this.#capture.servers.map(({ server }) => server)];
    return servers.find((server) => server.listenerCount("upgrade") > 0);
  }
}

/**
 * A server for an exported application. It never listens.
 * @param {import("./exported").Export} found
 * @param {boolean} ownsProcess
 * @returns {Promise<CapturedServer>}
 */
async function serverOf({ kind, value }, ownsProcess) {
  let server;
  if (kind === "server") {
    server = value;
  } else if (kind === "fastify") {
    await value.ready();
    server = value.server;
  } else if (kind === "koa") {
    server = http.createServer(value.callback());
  } else {
    server = http.createServer(kind === "fetch" ? fetchListener(value, ownsProcess) : value);
  }
  return { server, firstListener: server.listeners("request")[0] };
}

/**
 * Express changes the prototype of every request and response, which undoes V8's optimization of all
 * of node:http. These classes make them with that prototype to begin with.
 * @param {any} app
 * @returns {MessageClasses}
 */
function expressClasses(app) {
  /** @this {any} @param {any} socket */
  function Request(socket) {
    /** @type {Function} */ (http.IncomingMessage).call(this, socket);
  }
  /** @this {any} @param {any} request @param {any} options */
  function Response(request, options) {
    /** @type {Function} */ (http.ServerResponse).call(this, request, options);
  }
  Request.prototype = app.request;
  Response.prototype = app.response;
  return /** @type {any} */ ({ Request, Response });
}

/**
 * @this {any} A response.
 * @param {any[]} args
 */
function endAndReport(...args) {
  Object.getPrototypeOf(this).end.apply(this, args);
  this.onEnd?.();
  return this;
}

/** @param {() => void} next */
function leaveBodyUnread(next) {
  next();
}

/**
 * Unlike `emit`, this keeps a listener's promise, which tells when it has finished after a hang-up.
 * @param {http.Server} server
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {Promise<void> | undefined}
 */
function callListeners(server, request, response) {
  /** @type {Promise<void> | undefined} */
  let pending;
  try {
    for (const listener of server.rawListeners("request")) {
      const result = /** @type {Function} */ (listener).call(server, request, response);
      if (result instanceof Promise) pending = result.catch((error) => fail(response, error));
    }
  } catch (error) {
    fail(response, error);
  }
  return pending;
}

module.exports = { Application };
