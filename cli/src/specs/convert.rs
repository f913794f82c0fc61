//! Converts loosely written YAML to the JSON of a kind, guided by the kind's schema.
//!
//! Keys get their proper letter case, and scalars their variables' values and the type that their field
//! wants. A value of the wrong shape passes through, and validation reports it later.

use std::borrow::Cow;

use fissile_resources::Kind;
use serde_json::{Map, Value, json};
use serde_saphyr::{Location, Spanned};

use super::{
    document::{Document, SubstitutedText, WHOLE_DOCUMENT},
    field_types::{self, is_any_json, kubernetes_field_schema},
    findings::Findings,
    kinds::DISCARD,
    template::OPENING,
    variables::{BadReference, Variables},
    workflow,
    yaml::{self, Content, Node},
};
use crate::json::is_blank;

/// Each field's line is kept under its whole path, so a long key would be stored once for each
/// field below it.
const MAX_PATH_BYTES: usize = 512;
/// How a schema's description says that a field has no effect.
const UNSUPPORTED_MARKER: &str = "not acted on";

pub(super) struct SchemaConverter<'a, 'v> {
    /// Gets the line of each field, and the count of bytes.
    pub(super) document: &'a mut Document,
    pub(super) findings: &'a mut Findings,
    /// The text of the whole file.
    pub(super) source: &'a str,
    pub(super) variables: &'a mut Variables<'v>,
    /// Set if a field lacks its variable's value. The document is then not worth validating.
    pub(super) is_incomplete: bool,
}

impl SchemaConverter<'_, '_> {
    /// `path` is where `node` is in the document.
    pub(super) fn convert(&mut self, node: &Node, schema: &Value, path: &str) -> Value {
        self.document.text_bytes += path.len();
        match &node.value {
            Content::Scalar(Value::String(text)) if text.contains(OPENING) => {
                self.convert_template(node, text, schema, path)
            }
            Content::Scalar(value) => {
                if self.document.is_workflow()
                    && let Some(spelling) = yaml::spelling(node, self.source)
                    && let Some(problem) = workflow::values::misreading(value, spelling, schema)
                {
                    self.findings.error(self.document, path, problem);
                }
                self.convert_scalar(node, value, schema)
            }
            Content::List(items) => self.convert_list(items, schema, path),
            Content::Map(entries) => {
                let mut converted = Map::new();
                for (key, value) in entries {
                    self.add_field(&mut converted, key, value, schema, path);
                }
                converted.into()
            }
        }
    }

    fn convert_scalar(&mut self, node: &Node, value: &Value, schema: &Value) -> Value {
        if let Value::String(text) = value {
            self.document.text_bytes += text.len();
        }
        match (value, schema["type"].as_str()) {
            (Value::Number(_) | Value::Bool(_), Some("string")) => match yaml::spelling(node, self.source) {
                Some(as_typed) => as_typed.into(),
                None => value.to_string().into(),
            },
            (Value::String(text), Some("integer")) => match text.parse::<i64>() {
                Ok(number) => number.into(),
                Err(_) => value.clone(),
            },
            (Value::String(text), Some("array")) if schema["items"]["type"] == "string" => json!([text]),
            _ => value.clone(),
        }
    }

    /// Converts a text that may refer to variables.
    fn convert_template(&mut self, node: &Node, written: &str, schema: &Value, path: &str) -> Value {
        let Some(expanded) = self.expand(written, &node.defined, path) else {
            return self.convert_scalar(node, &written.into(), schema);
        };
        self.document.text_bytes += expanded.len();
        let value = field_types::typed(&expanded, schema, path).unwrap_or_else(|needed| {
            self.findings.error(self.document, path, format!("the value of {written:?} must be {needed}"));
            self.is_incomplete = true;
            Value::Null
        });
        self.document.substituted.insert(path.into(), SubstitutedText { written: written.into(), expanded });
        value
    }

    /// The text with its variables' values. `None` if it stays as it is written, at `start`.
    fn expand(&mut self, written: &str, start: &Location, path: &str) -> Option<String> {
        let outcome = match self.variables {
            Variables::Survey(survey) => {
                survey.note_text(written, || self.document.location_of(path));
                return None;
            }
            Variables::Substitute(substitution) => substitution.expand(written),
        };
        outcome.map_err(|bad_references| self.report(&bad_references, start, path)).ok()
    }

    fn report(&mut self, bad_references: &[BadReference], start: &Location, path: &str) {
        self.is_incomplete = true;
        let count = bad_references.last().map_or(0, |last| last.index + 1);
        let lines: Vec<_> = yaml::lines_of(OPENING, start, self.source).take(count).collect();

        let file = self.document.file.display();
        for BadReference { index, problem } in bad_references {
            let line = lines.get(*index).copied().unwrap_or(start.line());
            let error = format!("{file}:{line}: {path}: {problem}");
            if self.findings.errors.last() != Some(&error) {
                self.findings.errors.push(error);
            }
        }
    }

    /// A key with its variables' values. Only the keys that are the user's own, as labels' are, may have
    /// variables, so that a value can't choose which field is set.
    fn expand_key(
        &mut self,
        key: &Spanned<String>,
        parent_schema: &Value,
        parent_path: &str,
    ) -> Option<String> {
        if !key.value.contains(OPENING) {
            return None;
        }
        let expanded = self.expand(&key.value, &key.defined, parent_path)?;
        if !parent_schema["additionalProperties"].is_object() && !is_any_json(parent_schema) {
            let problem = format!("{:?} is the name of a field, and can't have a variable", key.value);
            self.findings.error(self.document, parent_path, problem);
            self.is_incomplete = true;
            return None;
        }
        Some(expanded)
    }

    fn convert_list(&mut self, items: &[Node], schema: &Value, path: &str) -> Value {
        let item_schema = if is_any_json(schema) { schema } else { &schema["items"] };
        let mut converted = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            let item_path = format!("{path}[{index}]");
            self.document.lines.insert(item_path.clone(), item.referenced.line());
            converted.push(self.convert(item, item_schema, &item_path));
        }
        converted.into()
    }

    /// Converts one entry of a map, and adds it to `converted` unless it is null, or unknown and blank.
    fn add_field(
        &mut self,
        converted: &mut Map<String, Value>,
        written_key: &Spanned<String>,
        node: &Node,
        parent_schema: &Value,
        parent_path: &str,
    ) {
        let line = written_key.referenced.line();
        let expanded_key = self.expand_key(written_key, parent_schema, parent_path);
        let given_key = expanded_key.as_ref().unwrap_or(&written_key.value);
        let Field { key, schema, is_unknown } = Field::look_up(given_key, parent_schema);
        if schema[DISCARD] == true {
            return;
        }
        if parent_path.len() + key.len() > MAX_PATH_BYTES {
            let problem = format!("a field's path is longer than the limit of {MAX_PATH_BYTES} bytes");
            self.findings.errors.push(format!("{}:{line}: {problem}", self.document.file.display()));
            return;
        }

        let path = if parent_path == WHOLE_DOCUMENT { key.clone() } else { format!("{parent_path}.{key}") };
        let earlier_line = self.document.lines.insert(path.clone(), line);
        // Keys that are exactly alike were refused earlier, so these two differ in letter case or variables.
        if let Some(earlier_line) = earlier_line
            && converted.contains_key(&key)
        {
            self.findings.error(
                self.document,
                &path,
                format!("is given twice, on lines {earlier_line} and {line}"),
            );
        }

        let value = self.convert(node, &schema, &path);
        let is_unsupported =
            schema["description"].as_str().is_some_and(|text| text.contains(UNSUPPORTED_MARKER));
        // Validation refuses an unknown field in a workflow's spec, and in an access policy.
        let is_refused_later = (self.document.is_workflow() && path.starts_with("spec."))
            || (self.document.kind == Kind::ACCESS_POLICY.name && !path.starts_with("metadata."));
        if is_lax_if_blank(&self.document.kind, &path) && is_blank(&value) && !self.is_incomplete {
            self.findings.error(self.document, &path, "is empty; give it a value, or leave it out");
        } else if (is_unknown || is_unsupported) && !is_blank(&value) && !is_refused_later {
            let problem = if is_unknown { "is not a field that Fissile knows" } else { "is not supported" };
            self.findings.warn(self.document, &path, format!("{problem}, and has no effect"));
        }

        // In a map whose keys are the user's own, such as labels, a key without a value still counts.
        let entry_schema = &parent_schema["additionalProperties"];
        if (entry_schema.is_object() || is_any_json(parent_schema)) && value.is_null() {
            let empty = if entry_schema["type"] == "string" { json!("") } else { Value::Null };
            converted.insert(key, empty);
            return;
        }
        let is_omitted = value.is_null() || (is_unknown && is_blank(&value));
        if !is_omitted {
            converted.insert(key, value);
        }
    }
}

/// An empty value counts as none. In these fields, that would let in callers who are meant to be kept out.
fn is_lax_if_blank(kind: &str, path: &str) -> bool {
    let is_rule =
        kind == Kind::ACCESS_POLICY.name && path.starts_with("spec.") && path != "spec.denyAddresses";
    is_rule || (kind == Kind::HTTP_TRIGGER.name && path == "spec.accessPolicy")
}

/// What a map's schema says of one key.
struct Field<'a> {
    /// In its proper letter case.
    key: String,
    schema: Cow<'a, Value>,
    /// Whether the schema lists its fields, and this is none of them.
    is_unknown: bool,
}

impl<'a> Field<'a> {
    fn look_up(written_key: &str, parent_schema: &'a Value) -> Self {
        if is_any_json(parent_schema) {
            return Self {
                key: written_key.to_owned(),
                schema: Cow::Borrowed(parent_schema),
                is_unknown: false,
            };
        }
        let properties = parent_schema["properties"].as_object();
        let entry_schema = &parent_schema["additionalProperties"];

        // Go's JSON decoder ignores the case of keys, and real specs lean on that.
        let listed =
            properties.into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(written_key));
        if let Some((name, schema)) = listed {
            return Self { key: name.clone(), schema: Cow::Borrowed(schema), is_unknown: false };
        }
        if properties.is_some() || entry_schema.is_object() {
            let is_unknown = properties.is_some();
            return Self { key: written_key.to_owned(), schema: Cow::Borrowed(entry_schema), is_unknown };
        }

        // The schema leaves this map open, so it is a Kubernetes type, whose keys start in lower case.
        let mut key = written_key.to_owned();
        if let Some(first_letter) = key.get_mut(..1) {
            first_letter.make_ascii_lowercase();
        }
        let schema = Cow::Owned(kubernetes_field_schema(&key));
        Self { key, schema, is_unknown: false }
    }
}
