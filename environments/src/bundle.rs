//! The runtimes' files, embedded in the binary.

use std::fs;
use std::path::Path;

use crate::error::{InstallError, file_error};
use crate::runtime::Runtime;

/// Files that are installed together.
#[derive(Clone, Copy)]
pub(crate) struct Bundle {
    files: &'static [BundledFile],
}

struct BundledFile {
    relative_path: &'static str,
    text: &'static str,
}

/// Embeds the named files of a folder of this crate. A new file of a runtime must be added to its list.
macro_rules! bundle {
    ($folder:literal: $($file:literal),* $(,)?) => {
        Bundle {
            files: &[$(BundledFile {
                relative_path: $file,
                text: include_str!(concat!("../", $folder, "/", $file)),
            }),*],
        }
    };
}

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
pub(crate) const NODE_PINS: Bundle = bundle!("node": "package.json", "package-lock.json");
pub(crate) const NODE: Bundle = bundle!("node":
    "package.json", "code-cache.js", "deferred.js", "express.js", "host.js", "http-server.js", "invoke.js",
    "loader.js", "main.js", "modules.js", "precompile.js", "warm-up.js", "server.js", "websocket.js",
    "completion.js", "decline.js", "slots.js", "stream-body.js", "variables.js",
    "hooks.mjs", "node-loader.cjs", "sample/module.mjs", "sample/sample.js",
);
pub(crate) const GO: Bundle =
    bundle!("go": "go.mod", "host.go", "load.go", "main.go", "slots.go", "variables.go");

pub(crate) fn build_script(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Python => include_str!("../build/python.sh"),
        Runtime::Node => include_str!("../build/node.sh"),
        Runtime::Go => include_str!("../build/go.sh"),
        Runtime::Binary | Runtime::Wasm => include_str!("../build/binary.sh"),
    }
}

impl Bundle {
    /// Every name and text, for a hash.
    pub(crate) fn names_and_texts<'a>(self) -> impl Iterator<Item = &'a str> {
        self.files.iter().flat_map(|file| [file.relative_path, file.text])
    }

    pub(crate) fn write_to(self, folder: &Path) -> Result<(), InstallError> {
        for file in self.files {
            let path = folder.join(file.relative_path);
            let parent = path.parent().unwrap_or(folder);
            fs::create_dir_all(parent).map_err(file_error(folder))?;
            fs::write(&path, file.text).map_err(file_error(&path))?;
        }
        Ok(())
    }
}
