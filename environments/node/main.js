// Starts the server, and warms it up if no load request comes at once.
"use strict";

const { releaseEventLoop } = require("./event-loop");
const { Host } = require("./host");
const { createServer } = require("./http-server");
const { redirectRouterNames } = require("./outbound");

const BACKLOG = 4096;
// An instance that was started for a waiting request gets its load request sooner than this.
const WARM_UP_DELAY_MS = 50;
// The platform kills a local instance 500 ms after SIGTERM.
const SHUTDOWN_HOOKS_MS = 400;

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

/**
 * Warms up for as long as the host has had no load request.
 * @param {InstanceType<typeof Host>} host
 */
async function warmUp(host) {
  if (host.hasLoadRequest) return;
  try {
    await require("./warm-up").runSamples(() => host.hasLoadRequest);
  } catch (error) {
    console.error("the Node.js runtime can't warm up, so its first request will be slower:", error);
  }
  if (host.hasLoadRequest) return;
  // Otherwise V8 discards the code that the warm-up compiled, while the runtime waits in the pool.
  // This comes last, because V8 refuses all cached code, even Node.js's own, once a flag has changed.
  require("node:v8").setFlagsFromString("--no-flush-bytecode");
}

/**
 * Exits, after a brief chance for an application's own listeners for the signal.
 * @param {InstanceType<typeof Host>} host
 * @param {NodeJS.Signals} signal
 */
function shutDown(host, signal) {
  if (!host.hasApplication || process.listenerCount(signal) === 1) process.exit(0);
  releaseEventLoop();
  setTimeout(() => process.exit(0), SHUTDOWN_HOOKS_MS).unref();
}

/**
 * Node.js also brings an unhandled rejection here, unless something listens for those.
 * @param {InstanceType<typeof Host>} host
 * @param {unknown} error
 */
function handleUncaught(host, error) {
  console.error("Uncaught", error);
  // An application expects Node.js to exit, which fails the request that it will now never answer. An error
  // from a handler's timer or promise, or in a shared host, must not end the other requests.
  const hasOwnListener = process.listenerCount("uncaughtException") > 1;
  if (host.hasSoleApplication && !hasOwnListener) process.exit(1);
}

async function main() {
  const many = process.env.FISSILE_MANY_FUNCTIONS === "1";
  const codePath = option("--codepath") ?? `${process.env.USERFUNCVOL ?? "/userfunc"}/user`;
  const host = new Host({ many, ownsProcess: !many, codePath });
  const server = createServer(host);
  process.on("SIGTERM", (signal) => shutDown(host, signal));
  process.on("SIGINT", (signal) => shutDown(host, signal));
  if (process.env.FISSILE_ROUTER_ADDRESS) redirectRouterNames(process.env.FISSILE_ROUTER_ADDRESS);

  process.on("uncaughtException", (error) => handleUncaught(host, error));
  server.once("error", stop);
  const port = Number(option("--port") ?? process.env.RUNTIME_PORT ?? 8888);
  const path = process.env.RUNTIME_SOCKET;
  const address = path ? { path } : { port, host: process.env.RUNTIME_HOST };
  server.listen({ ...address, backlog: BACKLOG }, () => {
    server.off("error", stop);
    setTimeout(warmUp, WARM_UP_DELAY_MS, host);
  });
}

function start() {
  main().catch(stop);
}

module.exports = { start };
