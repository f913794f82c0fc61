//! Compiles in a child process, so that a module which is costly to compile can't take the
//! runtime's memory or crash it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, nice, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use wasmtime::error::Context;
use wasmtime::{Engine, Result, bail};

use crate::source::BYTE_ORDER_MARK;

/// Makes this program the compiler: a module comes on standard input, and native code goes out.
pub const ARGUMENT: &str = "--compile";

const TIME_LIMIT: Duration = Duration::from_secs(600);
const MEMORY_LIMIT: u64 = 4 << 30;
const NICENESS: i32 = 5;

pub async fn compile(source: &[u8], output: File) -> Result<()> {
    // This still names the running program after an upgrade has replaced its file.
    let program = Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
    let mut command = Command::new(program.map_or_else(std::env::current_exe, Ok)?);
    command.arg(ARGUMENT).env_clear().stdin(Stdio::piped()).stdout(output).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().context("can't start the compiler")?;
    let finish = async {
        if let Some(mut stdin) = child.stdin.take() {
            // If the compiler has died, its status says so.
            _ = stdin.write_all(source).await;
        }
        child.wait_with_output().await
    };
    let Ok(output) = tokio::time::timeout(TIME_LIMIT, finish).await else {
        bail!("the module was not compiled within {} s", TIME_LIMIT.as_secs());
    };
    let output = output?;
    let message = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(()),
        Some(1) => bail!("{}", message.trim()),
        _ => bail!(
            "the compiler failed ({}); it may have run out of memory. {}",
            output.status,
            message.trim()
        ),
    }
}

/// The child's side.
pub fn run() -> Result<()> {
    // Each is a courtesy to the neighbours, and compiling works without it.
    _ = nice(NICENESS);
    _ = setrlimit(Resource::Data, Rlimit { current: Some(MEMORY_LIMIT), maximum: Some(MEMORY_LIMIT) });
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    let mut source = Vec::new();
    io::stdin().read_to_end(&mut source)?;
    let binary = wat::parse_bytes(source.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&source));
    let binary = binary.context("the WebAssembly text is invalid")?;
    let engine = Engine::new(&crate::engine::config())?;
    // The header's last two bytes tell a component from a core module.
    let native = match binary.get(6..8) {
        Some([1, 0]) => engine.precompile_component(&binary).context("the component is invalid")?,
        _ => engine.precompile_module(&binary).context("the module is invalid")?,
    };
    let mut stdout = io::stdout();
    stdout.write_all(&native).and_then(|()| stdout.flush()).context("can't store the compiled code")
}
