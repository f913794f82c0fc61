//! Writes to stdout and stderr, and turns a command's outcome into the exit status.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
    sync::{
        OnceLock,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow};

/// What a shell reports for a program that SIGINT has ended.
pub(crate) const INTERRUPTED_STATUS: u8 = 130;
/// The control characters that a line may keep.
const LAYOUT_CHARACTERS: &[char] = &['\n', '\t'];

static VERBOSITY: AtomicU8 = AtomicU8::new(Verbosity::Normal as u8);
/// The first failure of [`print_line`], which [`finish`] reports.
static STDOUT_FAILURE: OnceLock<anyhow::Error> = OnceLock::new();

/// The lowest `--verbosity` at which a line is shown.
#[derive(Clone, Copy)]
pub(crate) enum Verbosity {
    Quiet = 0,
    Normal = 1,
    Verbose = 2,
}

/// An error that ends a command without a message.
#[derive(Debug)]
pub(crate) enum QuietExit {
    /// The reader of stdout has gone, as `head` does when it has enough.
    StdoutClosed,
    Interrupted,
    /// The command has said all there is to say, and has exit statuses of its own.
    Status(u8),
}

impl fmt::Display for QuietExit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("stopped")
    }
}

impl std::error::Error for QuietExit {}

pub(crate) fn set_verbosity(level: u8) {
    VERBOSITY.store(level, Relaxed);
}

pub(crate) fn is_quiet() -> bool {
    VERBOSITY.load(Relaxed) == Verbosity::Quiet as u8
}

/// Reports how a command ended.
pub(crate) fn finish(outcome: Result<()>) -> ExitCode {
    let Some(error) = outcome.as_ref().err().or(STDOUT_FAILURE.get()) else {
        return ExitCode::SUCCESS;
    };
    match error.downcast_ref() {
        Some(QuietExit::StdoutClosed) => ExitCode::SUCCESS,
        Some(QuietExit::Interrupted) => ExitCode::from(INTERRUPTED_STATUS),
        Some(QuietExit::Status(status)) => ExitCode::from(*status),
        None => {
            print_error(error);
            ExitCode::FAILURE
        }
    }
}

pub(crate) fn print_error(error: &anyhow::Error) {
    print_stderr(Verbosity::Quiet, &format!("Error: {error:#}"));
}

/// Writes to stdout untouched: a function's reply, or a file.
pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(QuietExit::StdoutClosed.into()),
        Err(error) => Err(anyhow!("can't write to stdout: {error}")),
    }
}

/// Writes a line to stdout, and fails if nobody is reading.
pub(crate) fn try_print_line(line: &str) -> Result<()> {
    let line = escape_controls(line, LAYOUT_CHARACTERS) + "\n";
    print_bytes(line.as_bytes())
}

/// Writes a line to stdout. A failure is kept until the command has ended.
pub(crate) fn print_line(line: &str) {
    if let Err(error) = try_print_line(line) {
        STDOUT_FAILURE.get_or_init(|| error);
    }
}

pub(crate) fn print_stderr(shown_from: Verbosity, line: &str) {
    if VERBOSITY.load(Relaxed) >= shown_from as u8 {
        // There is nowhere left to report a failure to.
        let _ = writeln!(io::stderr(), "{}", escape_controls(line, LAYOUT_CHARACTERS));
    }
}

/// Spells out control characters, so that names and logs can't drive the terminal.
pub(super) fn escape_controls(text: &str, allowed: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if character.is_control() && !allowed.contains(&character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
