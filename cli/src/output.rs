//! What the user sees. Results go to stdout; notes, warnings and errors go to stderr.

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
use serde_json::Value;

/// Prints a line of the result. A closed stdout doesn't stop the command half way through its writes.
macro_rules! say {
    ($($format:tt)*) => { $crate::output::line(&format!($($format)*)) };
}

macro_rules! note {
    ($($format:tt)*) => { $crate::output::aside(1, &format!($($format)*)) };
}

macro_rules! warn {
    ($($format:tt)*) => { $crate::output::aside(1, &format!("Warning: {}", format_args!($($format)*))) };
}

static VERBOSITY: AtomicU8 = AtomicU8::new(1);
static LOST_OUTPUT: OnceLock<anyhow::Error> = OnceLock::new();

/// Ends a command with nothing to report.
#[derive(Debug)]
pub(crate) enum Stop {
    ReaderLeft,
    Interrupted,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stopped")
    }
}

impl std::error::Error for Stop {}

pub(crate) fn set_verbosity(level: u8) {
    VERBOSITY.store(level, Relaxed);
}

pub(crate) fn is_quiet() -> bool {
    VERBOSITY.load(Relaxed) == 0
}

/// Reports how a command ended.
pub(crate) fn finish(outcome: Result<()>) -> ExitCode {
    let Some(error) = outcome.as_ref().err().or(LOST_OUTPUT.get()) else { return ExitCode::SUCCESS };
    match error.downcast_ref() {
        Some(Stop::ReaderLeft) => ExitCode::SUCCESS,
        Some(Stop::Interrupted) => ExitCode::from(130),
        None => {
            report(error);
            ExitCode::FAILURE
        }
    }
}

pub(crate) fn report(error: &anyhow::Error) {
    aside(0, &format!("Error: {error:#}"));
}

/// Writes to stdout untouched: a function's reply, or a file.
pub(crate) fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Stop::ReaderLeft.into(),
        _ => anyhow!("can't write to stdout: {error}"),
    })
}

/// Writes a line, and fails if nobody is reading.
pub(crate) fn text(line: &str) -> Result<()> {
    bytes((printable(line, &['\n', '\t']) + "\n").as_bytes())
}

pub(crate) fn line(line: &str) {
    if let Err(error) = text(line) {
        LOST_OUTPUT.get_or_init(|| error);
    }
}

pub(crate) fn aside(level: u8, line: &str) {
    if VERBOSITY.load(Relaxed) >= level {
        // There is nowhere left to report a failure to.
        let _ = writeln!(io::stderr(), "{}", printable(line, &['\n', '\t']));
    }
}

/// Spells out control characters, so that names and logs can't drive the terminal.
fn printable(text: &str, allowed: &[char]) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if c.is_control() && !allowed.contains(&c) {
            printable.extend(c.escape_default());
        } else {
            printable.push(c);
        }
    }
    printable
}

/// How objects are shown.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
}

pub(crate) fn yaml(documents: &[Value]) -> Result<String> {
    let documents: Result<Vec<_>, _> = documents.iter().map(serde_saphyr::to_string).collect();
    Ok(documents?.join("---\n"))
}

impl Format {
    /// Prints a value, or calls `table`. An array becomes one YAML document per item.
    pub(crate) fn print(self, value: Value, table: impl FnOnce()) -> Result<()> {
        match (self, value) {
            (Self::Table, _) => {
                table();
                Ok(())
            }
            (Self::Json, value) => bytes(format!("{value:#}\n").as_bytes()),
            (Self::Yaml, Value::Array(items)) => bytes(yaml(&items)?.as_bytes()),
            (Self::Yaml, value) => bytes(yaml(&[value])?.as_bytes()),
        }
    }
}

/// Prints aligned columns. An empty cell shows as `-`, so that `awk` counts right.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let cell = |text: &String| if text.is_empty() { "-".to_owned() } else { printable(text, &[]) };
    let mut lines = vec![header.iter().map(|&title| title.to_owned()).collect::<Vec<_>>()];
    lines.extend(rows.into_iter().map(|row| row.iter().map(cell).collect()));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    for cells in &lines {
        let padded = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        line(padded.collect::<String>().trim_end());
    }
}

/// A JSON string or number as text, and anything else as nothing.
pub(crate) fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}
