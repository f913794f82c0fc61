//! Changes fields of YAML documents line by line, so that comments and all other fields stay as written.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::{
    document::{Document, WHOLE_DOCUMENT},
    file,
    findings::Findings,
    variables::{Survey, Variables},
};
use crate::{json, output};

/// Makes in `target` the changes that lead from `before` to `after`.
pub(super) fn carry_over(before: &Value, after: &Value, target: &mut Value) {
    let (Value::Object(before), Value::Object(after), Value::Object(fields)) = (before, after, &mut *target)
    else {
        *target = after.clone();
        return;
    };
    fields.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    for (key, value) in after {
        let old_value = before.get(key).unwrap_or(&Value::Null);
        if old_value != value {
            carry_over(old_value, value, fields.entry(key).or_insert(Value::Null));
        }
    }
}

/// `text` is the file of these documents. Returns it with each document holding its new value.
pub(super) fn apply(text: &str, edits: &[(&Document, &Value)]) -> Result<String> {
    let mut patcher = Patcher { lines: text.lines().collect(), replacements: Vec::new() };
    for (document, wanted) in edits {
        patcher.patch_map(document, WHOLE_DOCUMENT, &document.value, wanted)?;
    }

    let Patcher { mut lines, mut replacements } = patcher;
    // Of two fields that are added at one line, the deeper one ends the inner map, and so goes first.
    replacements.sort_by_key(|it| (it.lines.start, it.lines.end, std::cmp::Reverse(it.indentation)));
    for replacement in replacements.iter().rev() {
        let end = replacement.lines.end.min(lines.len());
        lines.splice(replacement.lines.start.min(end)..end, replacement.text.lines());
    }
    let patched = lines.join("\n") + "\n";

    // Anchors and flow style can defeat edits by line, so the result is read back.
    let read_back = read_documents(&patched)?;
    for (document, wanted) in edits {
        ensure!(
            read_back.iter().any(|found| without_blanks(&found.value) == without_blanks(wanted)),
            "{}: can't update this {} as it is written; write it in YAML's block style, without anchors",
            document.location(),
            document.kind
        );
    }
    Ok(patched)
}

fn read_documents(text: &str) -> Result<Vec<Document>> {
    let draft = tempfile::NamedTempFile::new()?;
    std::fs::write(&draft, text)?;
    Ok(file::read(draft.path(), &mut Variables::Survey(&mut Survey::default()), &mut Findings::default()))
}

fn without_blanks(value: &Value) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    let cleaned = fields.iter().map(|(key, value)| (key.clone(), without_blanks(value)));
    cleaned.filter(|(_, value)| !json::is_blank(value)).collect()
}

struct Replacement {
    /// Counted from 0.
    lines: Range<usize>,
    indentation: usize,
    text: String,
}

struct Patcher<'a> {
    lines: Vec<&'a str>,
    replacements: Vec<Replacement>,
}

impl Patcher<'_> {
    /// `path` is that of a map in block style, which holds `written`.
    fn patch_map(&mut self, document: &Document, path: &str, written: &Value, wanted: &Value) -> Result<()> {
        let path_of =
            |key: &str| if path == WHOLE_DOCUMENT { key.to_owned() } else { format!("{path}.{key}") };
        let line_of = |key: &str| Some(*document.lines.get(&path_of(key))? as usize - 1);
        let no_fields = Map::new();
        let written = written.as_object().unwrap_or(&no_fields);
        let wanted = wanted.as_object().unwrap_or(&no_fields);

        for key in written.keys().filter(|key| !wanted.contains_key(*key)) {
            if let Some(line) = line_of(key) {
                self.replacements.push(Replacement {
                    lines: self.block(line),
                    indentation: 0,
                    text: String::new(),
                });
            }
        }

        let last_field = written.keys().filter_map(|key| line_of(key)).max().unwrap_or_default();
        let indentation = self.indentation(last_field);
        let end = self.block(last_field).end;
        for (key, value) in wanted {
            let old_value = written.get(key).unwrap_or(&Value::Null);
            if old_value == value {
                continue;
            }
            let are_maps =
                [old_value, value].iter().all(|it| it.as_object().is_some_and(|map| !map.is_empty()));
            let lines = match line_of(key) {
                Some(line) if are_maps && self.opens_block(line) => {
                    self.patch_map(document, &path_of(key), old_value, value)?;
                    continue;
                }
                Some(line) => self.block(line),
                None => end..end,
            };
            let field = output::to_yaml(&[json!({key: value})])?;
            let text = field.lines().map(|line| format!("{:indentation$}{line}\n", "")).collect();
            self.replacements.push(Replacement { lines, indentation, text });
        }
        Ok(())
    }

    fn line(&self, index: usize) -> &str {
        self.lines.get(index).copied().unwrap_or_default()
    }

    fn indentation(&self, index: usize) -> usize {
        let line = self.line(index);
        line.len() - line.trim_start().len()
    }

    /// Whether the field on this line has its value on the lines below.
    fn opens_block(&self, index: usize) -> bool {
        self.line(index).split(" #").next().unwrap_or_default().trim_end().ends_with(':')
    }

    /// The lines of the field that starts on this one.
    fn block(&self, start: usize) -> Range<usize> {
        let depth = self.indentation(start);
        let mut end = start + 1;
        for index in start + 1..self.lines.len() {
            let content = self.line(index).trim_start();
            if content.is_empty() || content.starts_with('#') {
                continue;
            }
            // A list's items may be level with its key.
            let is_item = self.indentation(index) == depth && content.starts_with("- ");
            if self.indentation(index) <= depth && !is_item {
                break;
            }
            end = index + 1;
        }
        start..end
    }
}
