// Refuses a script that leaves listening to node:cluster's workers, whose servers the runtime can't reach.
"use strict";

const { EntryPointError } = require("./load-error");

const MESSAGE =
  "the script starts workers with node:cluster, which this environment doesn't support. Call listen() in the " +
  "script's own process, or run it unchanged in the server environment (fissile/server-env).";

/**
 * If a worker has been started, or once one is, ends all workers and calls `refuse`, though not before returning.
 * @param {(error: Error) => void} refuse
 * @returns {() => void} Stops watching.
 */
function watchForWorkers(refuse) {
  // Loaded on first use, since most applications listen at once and needn't pay for it.
  const cluster = /** @type {import("node:cluster").Cluster} */ (/** @type {unknown} */ (require("node:cluster")));
  const workers = () => Object.values(cluster.workers ?? {});
  const onFork = () => {
    // Most such scripts replace a worker that exits.
    cluster.removeAllListeners();
    for (const worker of workers()) worker?.removeAllListeners().process.kill("SIGKILL");
    refuse(new EntryPointError(MESSAGE));
  };
  if (workers().length > 0) queueMicrotask(onFork);
  else cluster.on("fork", onFork);
  return () => cluster.off("fork", onFork);
}

module.exports = { watchForWorkers };
