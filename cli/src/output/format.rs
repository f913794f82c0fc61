//! Prints results as a table, as JSON or as YAML.

use anyhow::Result;
use serde_json::Value;

use super::streams::{escape_controls, print_bytes, print_line};
use crate::json;

/// How objects are shown.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
}

impl Format {
    /// Prints a value, or calls `print_as_table`. An array becomes one YAML document per item.
    pub(crate) fn print(self, value: Value, print_as_table: impl FnOnce()) -> Result<()> {
        let text = match (self, value) {
            (Self::Table, _) => {
                print_as_table();
                return Ok(());
            }
            (Self::Json, value) => format!("{value:#}\n"),
            (Self::Yaml, Value::Array(items)) => to_yaml(&items)?,
            (Self::Yaml, value) => to_yaml(&[value])?,
        };
        print_bytes(text.as_bytes())
    }
}

pub(crate) fn to_yaml(documents: &[Value]) -> Result<String> {
    let mut texts = Vec::new();
    for document in documents {
        texts.push(serde_saphyr::to_string(document)?);
    }
    Ok(texts.join("---\n"))
}

/// Prints aligned columns.
pub(crate) fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let mut lines: Vec<Vec<String>> = vec![header.iter().map(|&title| title.to_owned()).collect()];
    for row in rows {
        lines.push(row.iter().map(|text| cell(text)).collect());
    }

    let mut widths = vec![0; header.len()];
    for cells in &lines {
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.chars().count().max(*width);
        }
    }
    // The last column needs no padding, and may hold a whole document.
    if let Some(width) = widths.last_mut() {
        *width = 0;
    }

    for cells in &lines {
        let padded: String =
            cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        print_line(padded.trim_end());
    }
}

/// Prints a row for each JSON object. A column is its title and the key of its field.
pub(crate) fn print_fields_table(columns: &[(&str, &str)], objects: &[Value]) {
    let header: Vec<_> = columns.iter().map(|(title, _)| *title).collect();
    let row = |object: &Value| columns.iter().map(|(_, key)| json::text(&object[*key])).collect();
    print_table(&header, objects.iter().map(row));
}

/// Prints a line for each label and value. Leaves out those that are empty.
pub(crate) fn print_fields(fields: impl IntoIterator<Item = (&'static str, String)>) {
    for (label, value) in fields {
        if !value.is_empty() {
            print_line(&format!("{label:13} {value}"));
        }
    }
}

/// An empty cell shows as `-`, so that `awk` counts the columns right.
fn cell(text: &str) -> String {
    if text.is_empty() { "-".to_owned() } else { escape_controls(text, &[]) }
}
