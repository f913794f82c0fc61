// WebSocket functions, `f(ws, clients)`.
"use strict";

const DEFAULT_PING_MS = 60_000;
const GOING_AWAY = 1001;
const INTERNAL_ERROR = 1011;

/** One function's WebSocket clients. */
class Room {
  // Loaded on first use, since few functions need it.
  #server = new (require("ws").WebSocketServer)({ noServer: true });
  /** @type {WeakSet<import("ws").WebSocket>} */
  #unanswered = new WeakSet();
  #timer = setInterval(() => this.#ping(), Number(process.env.TIMEOUT) || DEFAULT_PING_MS).unref();
  #handler;

  /** @param {import("./invoke").Handler} handler */
  constructor(handler) {
    this.#handler = handler;
  }

  /**
   * @param {import("node:http").IncomingMessage} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head
   */
  admit(request, socket, head) {
    this.#server.handleUpgrade(request, socket, head, async (ws) => {
      ws.on("pong", () => this.#unanswered.delete(ws));
      ws.on("error", (error) => console.error(`WebSocket error: ${error.message}`));
      try {
        await this.#handler.call(undefined, ws, this.#server.clients);
      } catch (error) {
        console.error("Function error:", error);
        ws.close(INTERNAL_ERROR);
      }
    });
  }

  close() {
    clearInterval(this.#timer);
    for (const ws of this.#server.clients) ws.close(GOING_AWAY);
  }

  #ping() {
    for (const ws of this.#server.clients) {
      if (this.#unanswered.has(ws)) {
        ws.terminate();
      } else {
        this.#unanswered.add(ws);
        ws.ping();
      }
    }
  }
}

module.exports = { Room };
