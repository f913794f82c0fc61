//! Turns an error and its causes into one line of text.

use std::error::Error;

/// Joins an error with each of its causes that it doesn't quote already. Clients hide the useful
/// part, such as a refused certificate, several causes down.
pub fn error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let cause_text = cause.to_string();
        if !text.contains(&cause_text) {
            text = format!("{text}: {cause_text}");
        }
        source = cause.source();
    }
    text
}
