// The environment protocol: loads functions, and picks the one that a request is for.
"use strict";

const { sendText } = require("./express");
const { invoke } = require("./invoke");
const loader = require("./loader");
const { Slots } = require("./slots");
const variables = require("./variables");
const { Room } = require("./websocket");

// JSON can take six characters for each byte of the variables.
const MAX_ORDER_LENGTH = 4 << 20;
const UNLIMITED = new Slots(Infinity);

/**
 * @typedef {import("node:http").IncomingMessage} IncomingMessage
 * @typedef {[status: number, text?: string]} Outcome
 */

/**
 * @typedef {object} LoadRequest
 * @property {string} [filepath]
 * @property {string} [functionName]
 * @property {string} [selector]
 * @property {{uid?: string}} [FunctionMetadata]
 * @property {Record<string, string>} [variables]
 */

/**
 * @typedef {object} Loaded
 * @property {import("./invoke").Handler} handler
 * @property {string} filepath
 * @property {InstanceType<typeof Slots>} slots
 * @property {InstanceType<typeof Room>} [room]
 */

class Host {
  /**
   * By selector; null while loading. A host of one function keeps it under the empty selector.
   * @type {Map<string, Loaded | null>}
   */
  #functions = new Map();
  #many;
  #codePath;
  #hasVariables = false;
  /** Whether a request to load or unload has begun to arrive. */
  hasLoadRequest = false;

  /**
   * @param {boolean} many Whether it holds many functions.
   * @param {string} codePath Where version 1 of the protocol puts the code.
   */
  constructor(many, codePath) {
    this.#many = many;
    this.#codePath = codePath;
  }

  /**
   * @param {import("express").Request} request
   * @param {import("express").Response} response
   */
  answer(request, response) {
    const { method, url } = request;
    const loading = url === "/v3/specialize" || url === "/v2/specialize" || url === "/specialize";
    if (method === "POST" && (loading || (this.#many && url === "/v2/unload"))) {
      this.hasLoadRequest = true;
      let body = "";
      request.setEncoding("utf8");
      request.on("data", (text) => (body += body.length < MAX_ORDER_LENGTH ? text : ""));
      const slots = new Slots(Number(request.headers["x-fissile-requests-per-pod"]) || Infinity);
      request.on("end", async () => sendText(response, ...(await this.#obey(url, body, slots))));
      return;
    }
    const loaded = this.#find(request);
    // A probe, which comes through no router, must not fail because the function is busy.
    const isProbe = url === "/healthz" && request.headers["x-fission-function-name"] === undefined;
    if (loaded) invoke(loaded.handler, isProbe ? UNLIMITED : loaded.slots, request, response);
    else if (url === "/healthz") sendText(response, 200);
    else sendText(response, 500, "the function is not loaded");
  }

  /**
   * @param {IncomingMessage} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head
   */
  upgrade(request, socket, head) {
    const loaded = this.#find(request);
    if (loaded) {
      (loaded.room ??= new Room(loaded.handler)).admit(request, socket, head);
    } else {
      socket.on("error", () => socket.destroy());
      socket.end("HTTP/1.1 500 Internal Server Error\r\nConnection: close\r\n\r\nthe function is not loaded");
    }
  }

  /** @param {IncomingMessage} request */
  #find({ headers }) {
    if (!this.#many) return this.#functions.get("");
    return this.#functions.get(String(headers["x-fission-function-selector"] ?? headers["x-fission-function-uid"] ?? ""));
  }

  /**
   * @param {string} url
   * @param {string} body
   * @param {Loaded["slots"]} slots
   * @returns {Promise<Outcome>}
   */
  async #obey(url, body, slots) {
    /** @type {LoadRequest} */
    let loadRequest;
    let selector;
    try {
      loadRequest = url === "/specialize" ? {} : JSON.parse(body);
      const named = String(loadRequest.selector || loadRequest.FunctionMetadata?.uid || "");
      selector = this.#many ? named : "";
    } catch {
      // The parser's own message quotes the body, which may hold secrets.
      return [400, "invalid request body: it is not a JSON object"];
    }
    if (url === "/v2/unload") return this.#unload(selector);
    if (this.#functions.has(selector)) return [400, "a function is already loaded"];
    if (this.#hasVariables) return [400, "this host has the variables of a function that failed to load"];
    const refusal = url === "/v3/specialize" ? this.#setVariables(loadRequest.variables ?? {}) : undefined;
    return refusal ? [400, refusal] : this.#load(selector, loadRequest, slots);
  }

  /**
   * Gives the reason for refusing them, if there is one.
   * @param {Record<string, string>} given
   */
  #setVariables(given) {
    if (this.#many) return "a host of many functions can't give one of them variables of its own";
    const fault = variables.findFault(given);
    if (fault) return fault;
    this.#hasVariables = Object.keys(given).length > 0;
    return variables.apply(given);
  }

  /**
   * @param {string} selector
   * @param {LoadRequest} loadRequest
   * @param {Loaded["slots"]} slots
   * @returns {Promise<Outcome>}
   */
  async #load(selector, loadRequest, slots) {
    this.#functions.set(selector, null);
    const filepath = String(loadRequest.filepath || this.#codePath);
    try {
      const handler = await loader.load(filepath, String(loadRequest.functionName ?? ""));
      if (this.#functions.has(selector)) this.#functions.set(selector, { handler, filepath, slots });
      return [202];
    } catch (error) {
      this.#functions.delete(selector);
      const message = loader.describe(error, filepath);
      console.error(message);
      return [500, message];
    }
  }

  /**
   * @param {string} selector
   * @returns {Outcome}
   */
  #unload(selector) {
    const loaded = this.#functions.get(selector);
    this.#functions.delete(selector);
    if (loaded) {
      loaded.room?.close();
      const shared = [...this.#functions.values()].some((other) => other?.filepath === loaded.filepath);
      if (!shared) loader.forget(loaded.filepath);
    }
    return [200];
  }
}

module.exports = { Host };
