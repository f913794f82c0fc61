// Fissile's Node.js runtime. Run it with `node --experimental-vm-modules server.js`.
"use strict";

const http = require("node:http");
const v8 = require("node:v8");

// Otherwise V8 discards the code that the rehearsal compiled, while the runtime waits in the pool.
v8.setFlagsFromString("--no-flush-bytecode");

const { Request, Response } = require("./express");
const { Host } = require("./host");
const { rehearse } = require("./rehearsal");

const BACKLOG = 4096;
const MAX_HEAD_BYTES = 1 << 20;

/**
 * The value of `--name value` or `--name=value`.
 * @param {string} name
 */
function option(name) {
  const words = process.argv.slice(2).flatMap((word) => word.split(/(?<=^--\w+)=/));
  return words.includes(name) ? words[words.indexOf(name) + 1] : undefined;
}

/** @param {unknown} error */
function stop(error) {
  console.error("the Node.js runtime can't start:", error);
  process.exit(1);
}

async function main() {
  process.on("SIGTERM", () => process.exit(0));
  process.on("SIGINT", () => process.exit(0));

  const many = process.env.FISSILE_MANY_FUNCTIONS === "1";
  const codePath = option("--codepath") ?? `${process.env.USERFUNCVOL ?? "/userfunc"}/user`;
  let host = new Host(many, codePath);
  const server = http.createServer(
    // The router sets the time limits, and closes connections that it no longer wants.
    /** @type {http.ServerOptions} */ ({
      IncomingMessage: Request,
      ServerResponse: Response,
      maxHeaderSize: MAX_HEAD_BYTES,
      keepAliveTimeout: 0,
      headersTimeout: 0,
      requestTimeout: 0,
    }),
    (request, response) => host.answer(/** @type {any} */ (request), /** @type {any} */ (response)),
  );
  server.on("upgrade", (request, socket, head) => host.upgrade(request, socket, head));

  const real = host;
  await rehearse(server, () => (host = new Host(false, codePath)));
  host = real;

  // An error thrown from one request's timer or promise must not end the others.
  process.on("uncaughtException", (error) => console.error("Uncaught", error));
  server.once("error", stop);
  const port = Number(option("--port") ?? process.env.RUNTIME_PORT ?? 8888);
  const path = process.env.RUNTIME_SOCKET;
  const address = path ? { path } : { port, host: process.env.RUNTIME_HOST };
  server.listen({ ...address, backlog: BACKLOG }, () => server.off("error", stop));
}

main().catch(stop);
