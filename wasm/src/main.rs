//! Fissile's WebAssembly runtime: one process that hosts many functions, and gives each request a
//! sandbox of its own.

mod cache;
mod capacity;
mod cgi;
mod code;
mod compiler;
mod component;
mod engine;
mod function;
mod host;
mod log;
mod network;
mod order;
mod reply;
mod sandbox;
mod scheduler;
mod server;
mod source;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

const USAGE: &str = "\
Fissile's WebAssembly runtime. The platform starts it for the image fissile/wasm-env.

It takes no arguments, and reads these variables:
  RUNTIME_SOCKET         Unix socket to listen on
  RUNTIME_PORT           TCP port to listen on otherwise (8888), at RUNTIME_HOST if that is set
  FISSILE_RUNTIME_CACHE  private folder for compiled code (a temporary one)
  FISSILE_WASM_MEMORY    MiB for all sandboxes together (half of the machine's or container's)";

fn main() -> ExitCode {
    let argument = std::env::args_os().nth(1).map(|argument| argument.to_string_lossy().into_owned());
    let outcome = match argument.as_deref() {
        None => server::run(),
        Some(compiler::ARGUMENT) => compiler::run(),
        Some("--version" | "-V") => {
            println!("fissile-wasm-env {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        Some("--help" | "-h") => {
            println!("{USAGE}");
            Ok(())
        }
        Some(other) => Err(wasmtime::format_err!("unexpected argument {other:?}\n\n{USAGE}")),
    };
    outcome.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// No update under these locks can be left half done by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
