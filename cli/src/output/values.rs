//! Shows durations, counts and payloads.

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use serde_json::Value;

use super::streams::{Verbosity, escape_controls, print_bytes, print_stderr, try_print_line};

/// A duration as a flag takes it, such as `1h30m`.
pub(crate) fn show_duration(duration: Duration) -> String {
    let signed = jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX);
    format!("{signed:#}").replace(' ', "")
}

/// Such as `1 call` or `2 calls`.
pub(crate) fn counted(count: &Value, noun: &str) -> String {
    let plural = if *count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Spells out line breaks and other control characters.
pub(crate) fn on_one_line(text: &str) -> String {
    escape_controls(text, &[])
}

/// `None` for binary data.
pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// A file or a pipe gets just the bytes. A terminal gets them only if they are text.
pub(crate) fn print_payload(bytes: &[u8]) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        return print_bytes(bytes);
    }
    match as_text(bytes) {
        Some(text) => try_print_line(text.strip_suffix('\n').unwrap_or(text)),
        None => try_print_line(&format!("({} bytes of binary data; send the output to a file)", bytes.len())),
    }
}

/// Lets a message that follows [`print_payload`] begin a line, where both streams go to one file or pipe.
/// The line break goes to stderr, so that stdout has only the payload.
pub(crate) fn end_payload_line(bytes: &[u8]) {
    if !std::io::stdout().is_terminal() && bytes.last().is_some_and(|byte| *byte != b'\n') {
        print_stderr(Verbosity::Quiet, "");
    }
}
