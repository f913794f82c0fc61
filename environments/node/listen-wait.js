// Waits for a script to call `listen`, which it may do only after it has, say, reached its database.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { watchForWorkers } = require("./cluster-refusal");
const { releaseEventLoop, retainEventLoop } = require("./event-loop");
const { callsListen, testsForMain } = require("./main-module");

const SHORT_WAIT_MS = 3_000;
const LONG_WAIT_MS = 60_000;
const SERVER_WORDS = /\b(listen|serve)\b|server\.start\b/i;

/** @typedef {InstanceType<typeof import("./listen-capture").ListenCapture>} ListenCapture */

/**
 * For a script that has exported an application. If it is also about to listen, it may not have finished
 * setting that application up.
 * @param {ListenCapture} capture
 * @param {string} source
 * @param {boolean} isMain Whether it ran as the main module.
 */
async function waitIfAboutToListen(capture, source, isMain) {
  const expectsListen = capture.hasCaught || (callsListen(source) && (isMain || !testsForMain(source)));
  if (expectsListen) await waitForListen(capture, SHORT_WAIT_MS);
}

/**
 * For a script that has exported nothing to serve. A timer or a connection may keep it busy for ever, so
 * the wait is long only if the package's own code speaks of a server.
 * @param {ListenCapture} capture
 * @param {string} filepath The package.
 */
async function waitForServer(capture, filepath) {
  const outcome = await waitForListen(capture, SHORT_WAIT_MS);
  if (outcome !== "timeout" || !mentionsServer(filepath)) return;
  console.error(`The script exports nothing to serve, so it has up to ${LONG_WAIT_MS / 1000} s to call listen().`);
  await waitForListen(capture, LONG_WAIT_MS - SHORT_WAIT_MS);
}

/**
 * Rejects with an uncaught error, which would have ended the script's own process, and if the script
 * starts workers to listen in its place.
 * @param {ListenCapture} capture
 * @param {number} limitMs
 * @returns {Promise<"listening" | "idle" | "timeout">} It is idle once it has nothing left to wait for.
 */
function waitForListen(capture, limitMs) {
  if (capture.servers.length > 0) return Promise.resolve("listening");
  return new Promise((resolve, reject) => {
    /** @type {<T>(settle: (value: T) => void, value: T) => void} */
    const finish = (settle, value) => {
      clearTimeout(timer);
      capture.off("listening", onListening);
      process.off("beforeExit", onIdle);
      process.off("uncaughtException", onError);
      stopWatching?.();
      retainEventLoop();
      settle(value);
    };
    const onListening = () => finish(resolve, "listening");
    const onIdle = () => finish(resolve, "idle");
    const onError = (/** @type {unknown} */ error) => finish(reject, error);
    const timer = setTimeout(() => finish(resolve, "timeout"), limitMs).unref();
    capture.on("listening", onListening);
    process.on("beforeExit", onIdle);
    // In a shared process, the error or the worker may be another function's.
    const ownsProcess = capture.owner === undefined;
    if (ownsProcess) process.on("uncaughtException", onError);
    const stopWatching = ownsProcess && !capture.hasCaught ? watchForWorkers(onError) : undefined;
    releaseEventLoop();
  });
}

/**
 * @param {string} file A file or a folder.
 * @returns {boolean}
 */
function mentionsServer(file) {
  if (!fs.statSync(file).isDirectory()) return SERVER_WORDS.test(fs.readFileSync(file, "utf8"));
  return fs.readdirSync(file, { withFileTypes: true }).some((entry) => {
    const isScript = entry.isFile() && /^[^.]+$|\.[mc]?[jt]s$/.test(entry.name);
    const isOwnFolder = entry.isDirectory() && entry.name !== "node_modules";
    return (isScript || isOwnFolder) && mentionsServer(path.join(file, entry.name));
  });
}

module.exports = { waitForServer, waitIfAboutToListen };
