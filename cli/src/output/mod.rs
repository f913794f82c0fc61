//! What the user sees. Results go to stdout; notes, warnings and errors go to stderr.
//!
//! `streams.rs` writes to the two streams and gives the exit status. `format.rs` builds tables, JSON
//! and YAML on top of it, and `values.rs` shows single values. Commands print single lines with the macros here.

mod format;
mod streams;
mod values;

pub(crate) use self::{
    format::{Format, print_fields, print_fields_table, print_table, to_yaml},
    streams::{
        INTERRUPTED_STATUS, QuietExit, Verbosity, finish, is_quiet, print_bytes, print_error, print_line,
        print_stderr, set_verbosity, try_print_line,
    },
    values::{as_text, counted, end_payload_line, on_one_line, print_payload, show_duration},
};

/// Prints a line of the result. A closed stdout doesn't stop the command half way through its writes.
macro_rules! say {
    ($($format:tt)*) => { $crate::output::print_line(&format!($($format)*)) };
}

/// Prints a line to stderr, unless the user gave `-v 0`.
macro_rules! note {
    ($($format:tt)*) => {
        $crate::output::print_stderr($crate::output::Verbosity::Normal, &format!($($format)*))
    };
}

/// A `note!` that starts with `Warning:`.
macro_rules! warn {
    ($($format:tt)*) => { note!("Warning: {}", format_args!($($format)*)) };
}
