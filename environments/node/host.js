// The environment protocol: loads functions, and picks the one that a request is for.
"use strict";

const { unescape } = require("node:querystring");
const { restoreConnection } = require("./caller");
const { Request, Response, sendText } = require("./express");
const { invoke } = require("./invoke");
const { describe } = require("./load-error");
const loader = require("./loader");
const { Slots } = require("./slots");
const variables = require("./variables");
const { Room } = require("./websocket");

// JSON can take six characters for each byte of the variables.
const MAX_ORDER_LENGTH = 4 << 20;
const UNLIMITED = new Slots(Infinity);
const HANDLER_CLASSES = { Request, Response };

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
 * @property {import("./loader").Target} target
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
  #ownsProcess;
  #codePath;
  #hasVariables = false;
  /** @type {import("./loader").Target["application"]} */
  #soleApplication;
  /** Whether a request to load or unload has begun to arrive. */
  hasLoadRequest = false;

  /**
   * @param {object} options
   * @param {boolean} options.many Whether it holds many functions.
   * @param {boolean} options.ownsProcess Whether its function is the only one in this process.
   * @param {string} options.codePath Where version 1 of the protocol puts the code.
   */
  constructor({ many, ownsProcess, codePath }) {
    this.#many = many;
    this.#ownsProcess = ownsProcess;
    this.#codePath = codePath;
  }

  /** @returns {import("./application").MessageClasses} What the next request and response are made with. */
  get messageClasses() {
    return this.#soleApplication?.messageClasses ?? HANDLER_CLASSES;
  }

  get takesUpgrades() {
    return this.#soleApplication?.takesUpgrades ?? true;
  }

  /** Whether it has loaded an application that has the process to itself. */
  get hasSoleApplication() {
    return this.#soleApplication !== undefined;
  }

  get hasApplication() {
    return [...this.#functions.values()].some((loaded) => loaded?.target.application);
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
      request.on("end", async () => sendText(response, ...(await this.#obey(url, body, request.headers))));
      return;
    }
    const loaded = this.#find(request);
    if (!loaded) {
      if (url === "/healthz") sendText(response, 200);
      else sendText(response, 500, "the function is not loaded");
      return;
    }
    // A probe, which comes through no router, must not fail because the function is busy.
    const isProbe = url === "/healthz" && request.headers["x-fission-function-name"] === undefined;
    const slots = isProbe ? UNLIMITED : loaded.slots;
    const { application, handler } = loaded.target;
    if (application) {
      application.answer(slots, request, response);
    } else {
      if (this.#many) restoreConnection(request.socket);
      invoke(handler, slots, request, response);
    }
  }

  /**
   * @param {IncomingMessage} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head
   */
  upgrade(request, socket, head) {
    const loaded = this.#find(request);
    if (!loaded) {
      refuseUpgrade(socket, "500 Internal Server Error", "the function is not loaded");
      return;
    }
    const { application, handler } = loaded.target;
    if (!application) {
      restoreConnection(request.socket);
      loaded.room ??= new Room(handler);
      loaded.room.admit(request, socket, head);
    } else if (application.takesUpgrades) {
      application.upgrade(request, socket, head);
    } else {
      refuseUpgrade(socket, "400 Bad Request", "the application takes no upgrades");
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
   * @param {IncomingMessage["headers"]} headers
   * @returns {Promise<Outcome>}
   */
  async #obey(url, body, headers) {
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
    const fromPlatform = this.#many ? {} : variables.parseHeader(String(headers["x-fissile-variables"] ?? "{}"));
    if (!fromPlatform) return [400, "X-Fissile-Variables must be a JSON object of variables"];

    Object.assign(process.env, fromPlatform);
    const refusal = url === "/v3/specialize" ? this.#setVariables(loadRequest.variables ?? {}) : undefined;
    /** @type {Outcome} */
    const outcome = refusal ? [400, refusal] : await this.#load(selector, loadRequest, headers);
    // The next load may be that of another function, which must not get this one's credential.
    if (outcome[0] !== 202) for (const name of Object.keys(fromPlatform)) delete process.env[name];
    return outcome;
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
   * @param {IncomingMessage["headers"]} headers
   * @returns {Promise<Outcome>}
   */
  async #load(selector, loadRequest, headers) {
    this.#functions.set(selector, null);
    const filepath = String(loadRequest.filepath || this.#codePath);
    const slots = new Slots(Number(headers["x-fissile-requests-per-pod"]) || Infinity);
    try {
      const target = await loader.load({
        filepath,
        entryPoint: String(loadRequest.functionName ?? ""),
        fileName: unescape(String(headers["x-fissile-file-name"] ?? "")),
        ownsProcess: this.#ownsProcess,
      });
      if (this.#functions.has(selector)) this.#functions.set(selector, { target, filepath, slots });
      if (!this.#many) this.#soleApplication = target.application;
      return [202];
    } catch (error) {
      this.#functions.delete(selector);
      const message = describe(error, filepath);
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

/**
 * @param {import("node:stream").Duplex} socket
 * @param {string} status
 * @param {string} text
 */
function refuseUpgrade(socket, status, text) {
  socket.on("error", () => socket.destroy());
  socket.end(`HTTP/1.1 ${status}\r\nConnection: close\r\n\r\n${text}`);
}

module.exports = { Host };
