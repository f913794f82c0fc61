// Makes an HTTP server behave as if it listened on a port, without binding one.
"use strict";

const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const { redirectConnections } = require("./outbound");
const { privateFolder } = require("./private-folder");

const LOCAL_HOSTS = new Set(["localhost", "127.0.0.1", "::1", "0.0.0.0", "::"]);
const OVERRIDDEN = ["listening", "address", "close"];

/** @typedef {{port: number, host?: string}} Address */

/** @type {Map<number, VirtualListener>} */
const byPort = new Map();

// An application may call itself at `localhost:<its port>`, where some other program might really listen.
redirectConnections((host, port) => (LOCAL_HOSTS.has(host) ? byPort.get(port)?.localAddress() : undefined));

/**
 * The address that the arguments of `listen` ask for. It gives nothing if they ask for any free port, a
 * path or a handle, since the caller may then need the real address.
 * @param {any[]} args
 * @returns {Address | undefined}
 */
function requestedAddress(args) {
  const [first, second] = args;
  if (args.length === 0 || typeof first === "function") return undefined;
  const isOptions = typeof first === "object" && first !== null;
  if (isOptions && !("port" in first)) return undefined;
  const port = isOptions ? first.port : first;
  const isPath = typeof port === "string" && Number.isNaN(Number(port));
  if (port === 0 || port === "0" || isPath) return undefined;
  const host = isOptions ? first.host : second;
  // `listen(process.env.PORT)` has no port if the variable is not set.
  return { port: Number(port) || 0, host: typeof host === "string" ? host : undefined };
}

class VirtualListener {
  #server;
  #port;
  #args;
  /** @type {NodeJS.Immediate | undefined} Set until the server has emitted `listening`. */
  #announcement;
  #isOpen = true;
  /** @type {{path: string} | undefined} */
  #localAddress;

  /**
   * @param {import("node:http").Server} server
   * @param {Address} address
   * @param {any[]} args Those of `listen`.
   */
  constructor(server, { port, host = "::" }, args) {
    this.#server = server;
    this.#port = port;
    this.#args = args.filter((argument) => typeof argument !== "function");
    byPort.set(port, this);

    const address = net.isIP(host) ? host : "127.0.0.1";
    const overrides = {
      listening: true,
      address: () => ({ address, family: `IPv${net.isIP(address)}`, port }),
      close: (/** @type {(() => void) | undefined} */ onClose) => this.#close(onClose),
    };
    for (const [name, value] of Object.entries(overrides)) {
      Object.defineProperty(server, name, { value, configurable: true, writable: true });
    }

    const onListening = args.find((argument) => typeof argument === "function");
    if (onListening) server.once("listening", onListening);
    // By then, a script that has no top-level `await` has been found to be a handler or not.
    this.#announcement = setImmediate(() => {
      this.#announcement = undefined;
      server.emit("listening");
    });
  }

  /** Makes the real `listen` call. */
  bind() {
    if (!this.#isOpen) return;
    // They must not hear of it twice.
    if (!this.#announcement) this.#server.removeAllListeners("listening");
    this.#end();
    net.Server.prototype.listen.apply(this.#server, /** @type {any} */ (this.#args));
  }

  /** A Unix socket that leads to the server, made on first use. Its requests take no slot, so none can deadlock. */
  localAddress() {
    if (this.#localAddress) return this.#localAddress;
    const folder = privateFolder();
    if (!folder) throw new Error(`a connection to the application's own port ${this.#port} needs a writable /tmp`);
    process.once("exit", () => fs.rmSync(folder, { recursive: true, force: true }));
    this.#localAddress = { path: path.join(folder, "socket") };
    const relay = net.createServer({ allowHalfOpen: true }, (socket) => {
      Object.defineProperty(socket, "remoteAddress", { value: "127.0.0.1" });
      this.#server.emit("connection", socket);
    });
    relay.listen(this.#localAddress).unref();
    return this.#localAddress;
  }

  /** @param {(() => void) | undefined} onClose */
  #close(onClose) {
    this.#end();
    if (onClose) this.#server.once("close", onClose);
    // With no handle, this only emits `close`.
    return this.#server.close();
  }

  #end() {
    this.#isOpen = false;
    clearImmediate(this.#announcement);
    if (byPort.get(this.#port) === this) byPort.delete(this.#port);
    for (const name of OVERRIDDEN) Reflect.deleteProperty(this.#server, name);
  }
}

module.exports = { VirtualListener, requestedAddress };
