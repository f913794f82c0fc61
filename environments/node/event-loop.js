// Lets the event loop run empty, as it would if the function's code had the process to itself.
"use strict";

/** @typedef {import("node:net").Server | import("node:net").Socket} Handle */

/** @type {Set<Handle>} */
const handles = new Set();
let releases = 0;

/** @param {Handle} handle One of the runtime's own servers or connections. */
function registerHandle(handle) {
  handles.add(handle);
  handle.once("close", () => handles.delete(handle));
  if (releases > 0) handle.unref();
}

/** Stops the runtime's handles from keeping the process alive. They go on working. */
function releaseEventLoop() {
  releases += 1;
  for (const handle of handles) handle.unref();
}

/** Undoes one `releaseEventLoop`. */
function retainEventLoop() {
  releases -= 1;
  if (releases === 0) for (const handle of handles) handle.ref();
}

module.exports = { registerHandle, releaseEventLoop, retainEventLoop };
