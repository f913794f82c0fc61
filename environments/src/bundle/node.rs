//! The files of the Node.js runtime.

use super::files::{Bundle, bundle};

pub(crate) const NODE_PINS: Bundle = bundle!("node": "package.json", "package-lock.json");
pub(crate) const NODE: Bundle = bundle!("node":
    "package.json", "code-cache.js", "deferred.js", "express.js", "host.js", "http-server.js", "invoke.js",
    "loader.js", "main.js", "modules.js", "precompile.js", "warm-up.js", "server.js", "websocket.js",
    "completion.js", "decline.js", "slots.js", "stream-body.js", "variables.js",
    "application.js", "caller.js", "dispatch.js", "entry-point.js", "event-loop.js", "exported.js",
    "fetch-application.js", "listen-capture.js", "listen-wait.js", "load-error.js", "mount.js", "outbound.js",
    "private-folder.js", "request-context.js", "typescript.js", "virtual-listener.js", "public/fissile.js",
    "build-hint.js", "cluster-refusal.js", "main-module.js",
    "client/api.js", "client/errors.js", "client/request.js", "client/state.js", "client/work.js",
    "client/workflows.js",
    "hooks.mjs", "node-loader.cjs", "sample/module.mjs", "sample/sample.js",
);
