//! Fissile's bundled language runtimes and build scripts, embedded in the binary.
//!
//! ```no_run
//! use fissile_environments::{Installer, Runtime, default_cache_dir};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let runtime = Runtime::for_image("ghcr.io/fission/python-env:latest").ok_or("not bundled")?;
//! let installer = Installer::new(default_cache_dir()?);
//! let installed = installer.install(runtime, |line| eprintln!("{line}")).await?;
//! let host = installed.launch("/run/fissile/1.sock".as_ref()).command().spawn()?;
//! # Ok(())
//! # }
//! ```
//!
//! A runtime's socket accepts connections only once it is ready to be specialized.
//!
//! `runtime.rs` names the runtimes, `bundle/` embeds their files, and `install/` puts those into a
//! cache. `launch.rs` then says how to start a host, and `toolchain.rs` how to run a build. `binary/` and
//! `server/` are the runtimes that are written in Rust, and `native/` is what they share.

pub mod binary;
mod bundle;
mod env_vars;
mod error;
mod image_name;
mod install;
mod launch;
mod native;
mod runtime;
pub mod server;
mod shell_quote;
mod toolchain;

pub use error::InstallError;
pub use install::{Installer, default_cache_dir};
pub use launch::{InstalledRuntime, Launch};
pub use runtime::Runtime;
pub use toolchain::Toolchain;

/// A header of the request that loads a function. It says how many requests the instance may run at once.
pub const REQUESTS_PER_POD_HEADER: &str = "x-fissile-requests-per-pod";
