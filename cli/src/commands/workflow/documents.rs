//! Reads and prints the JSON of runs. It never passes through a `serde_json::Value` that would round it.

use std::path::Path;

use anyhow::{Result, anyhow};
use fissile_documents::Json;
use serde::Serialize;

use crate::{
    input::{self, MIB},
    output::{self, Format},
};

const MAX_DOCUMENT_BYTES: u64 = 4 * MIB;
const MAX_BRIEF_CHARACTERS: usize = 300;

/// Reads the value of a flag that takes JSON, `@file` or `@-`.
pub(super) fn read(flag: &str, value: &str) -> Result<Json> {
    let Some(file) = value.strip_prefix('@') else {
        let advice = "a string needs its double quotes, and a file's name an @";
        return Json::parse(value).map_err(|error| anyhow!("{flag}: {error}; {advice}"));
    };
    let text = input::read_text(input::file_or_stdin(Path::new(file)), MAX_DOCUMENT_BYTES)?;
    Json::parse(&text).map_err(|error| anyhow!("{flag} {value}: {error}"))
}

/// Prints a value as [`Format::print`] does, with all the digits of its numbers.
pub(super) fn print(format: Format, value: &impl Serialize, print_as_table: impl FnOnce()) -> Result<()> {
    if format == Format::Table {
        print_as_table();
        return Ok(());
    }
    let document: Json = serde_json::from_str(&serde_json::to_string(value)?)?;
    if format == Format::Json {
        return output::try_print_line(&escape(&format!("{document:#}")));
    }

    let mut texts = Vec::new();
    for item in document.as_array().unwrap_or(std::slice::from_ref(&document)) {
        texts.push(match item.to_exact_value() {
            Some(value) => output::to_yaml(&[value])?,
            // The YAML writer would round a number. JSON is YAML too.
            None => escape(&format!("{item:#}\n")),
        });
    }
    output::print_bytes(texts.join("---\n").as_bytes())
}

/// A document on one line.
pub(super) fn compact(document: &Json) -> String {
    escape(&document.to_string())
}

/// An error's name with its whole cause, on one line.
pub(super) fn error_text(error_type: &str, cause: Option<&Json>) -> String {
    match cause.filter(|cause| !cause.is_null()) {
        Some(cause) => format!("{}: {}", output::on_one_line(error_type), cause_text(cause)),
        None => output::on_one_line(error_type),
    }
}

/// A string without its quotes, and anything else as JSON.
pub(super) fn cause_text(cause: &Json) -> String {
    cause.as_str().map_or_else(|| compact(cause), |text| output::on_one_line(text.trim_end()))
}

/// The start of a text that may be long.
pub(super) fn brief(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_BRIEF_CHARACTERS) {
        text.replace_range(end.., "…");
    }
    text
}

/// JSON may have DEL and the C1 controls as they are, and a terminal acts on those.
fn escape(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character.is_control() && character != '\n' {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_document_is_the_same_json_and_has_no_control_character() {
        let text = r#"{"id":123456789012345678901,"note":"\u001b[2J\u009b\u007f\né"}"#;
        assert_eq!(compact(&Json::parse(text).unwrap()), text);
        assert_eq!(error_text("A\nB", Some(&"x\x1b\ny\n".into())), r"A\nB: x\u{1b}\ny");
    }
}
