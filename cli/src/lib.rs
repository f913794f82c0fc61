//! The `fissile` command line: Fission's grammar, for the local platform or a cluster.
//!
//! Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `commands` | The tree of commands, and what each one does |
//! | `specs` | Reads, checks and writes a folder of YAML files, and makes a platform match it |
//! | `project` | Finds a project's files, and recognizes how it is built and run |
//! | `objects` | Reads and writes a platform's objects, and waits for the daemon to act on them |
//! | `archives` | Fetches, uploads and downloads code |
//! | `platform` | The connection to the local platform or a cluster |
//! | `arguments` | The flags that several commands share, and the quirks of Fission's syntax |
//! | `output`, `input`, `json` | Printing, reading within limits, and untyped JSON |

#[macro_use]
mod output;

mod archives;
mod arguments;
mod commands;
mod input;
mod json;
mod objects;
mod platform;
mod project;
#[cfg(test)]
mod reference;
mod specs;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::{
    arguments::{fission_syntax, flags::GlobalFlags},
    commands::{Cli, ClientCommand, Command},
    output::{INTERRUPTED_STATUS, QuietExit},
    platform::Context,
};

/// How long a command has to end by itself after Ctrl-C.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// Runs the command that this process was given.
pub fn main() -> ExitCode {
    // `fissile up` starts this same program again to supervise each host.
    if let Some(code) = fissile_control::run_helper() {
        return code;
    }

    let rewritten = fission_syntax::rewrite(Cli::command(), std::env::args_os());
    let command_line = rewritten.unwrap_or_else(|error| error.exit());
    let Cli { command, globals } = Cli::parse_from(command_line.words);

    output::set_verbosity(globals.verbosity);
    for warning in command_line.warnings {
        warn!("{warning}");
    }

    let outcome = match command {
        Command::Up(args) => args.run(),
        Command::Client(command) => run_client(*command, globals),
    };
    output::finish(outcome)
}

fn run_client(command: ClientCommand, globals: GlobalFlags) -> Result<()> {
    let context = Context::new(globals);
    exit_if_stuck_after_interrupt()?;

    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio_runtime.block_on(async {
        // Ctrl-C drops the command instead of killing the process, so its temporary files are removed.
        tokio::select! {
            outcome = Box::pin(command.run(&context)) => outcome,
            Ok(()) = tokio::signal::ctrl_c() => Err(QuietExit::Interrupted.into()),
        }
    })
}

/// A command notices Ctrl-C only when it next yields, which it doesn't while it reads a pipe or
/// walks a large folder. This starts a thread that ends the process in that case.
fn exit_if_stuck_after_interrupt() -> Result<()> {
    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::Builder::new().spawn(move || {
        if tokio_runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            std::thread::sleep(INTERRUPT_GRACE);
            std::process::exit(INTERRUPTED_STATUS.into());
        }
    })?;
    Ok(())
}
