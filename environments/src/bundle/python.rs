//! The files of the Python runtime.

use super::files::{Bundle, bundle};

pub(crate) const PYTHON_PINS: Bundle = bundle!("python": "requirements.txt", "requirements-native.txt");
pub(crate) const PYTHON: Bundle = bundle!("python":
    "server.py",
    "fissile_runtime/__init__.py",
    "fissile_runtime/app.py",
    "fissile_runtime/concurrency.py",
    "fissile_runtime/connection.py",
    "fissile_runtime/forking.py",
    "fissile_runtime/host.py",
    "fissile_runtime/import_hooks.py",
    "fissile_runtime/isolation.py",
    "fissile_runtime/leading_imports.py",
    "fissile_runtime/loader.py",
    "fissile_runtime/main.py",
    "fissile_runtime/poller.py",
    "fissile_runtime/preload.py",
    "fissile_runtime/warm_up.py",
    "fissile_runtime/response.py",
    "fissile_runtime/sandbox.py",
    "fissile_runtime/server.py",
    "fissile_runtime/slots.py",
    "fissile_runtime/template.py",
    "fissile_runtime/unpatched.py",
    "fissile_runtime/variables.py",
    "fissile_runtime/websocket.py",
    "fissile_runtime/worker.py",
    "fissile_runtime/workers.py",
    "sample/sample.py",
);
