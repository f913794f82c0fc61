//! Reads the documents of one YAML file.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::{
    convert::SchemaConverter,
    document::{Document, WHOLE_DOCUMENT},
    findings::Findings,
    kinds::{self, Classification, DEPLOYMENT_CONFIG},
    values,
    variables::Variables,
    workflow,
    yaml::{self, Content, Node, RepeatedKey},
};
use crate::input;

/// The documents of a file whose kinds are known. Whatever is wrong goes to `findings`.
pub(super) fn read(file: &Path, variables: &mut Variables, findings: &mut Findings) -> Vec<Document> {
    match try_read(file, variables, findings) {
        Ok(documents) => documents,
        Err(error) => {
            findings.errors.push(format!("{error:#}"));
            Vec::new()
        }
    }
}

/// Fails if the file can't be read or is not YAML.
fn try_read(file: &Path, variables: &mut Variables, findings: &mut Findings) -> Result<Vec<Document>> {
    let source = input::read_text(file, yaml::MAX_FILE_BYTES)?;
    let mut documents = Vec::new();
    for node in &yaml::parse(file, &source)? {
        if let Some(repeated) = yaml::repeated_key(node) {
            findings.errors.push(repeated_key_error(file, repeated));
            continue;
        }
        // This is a file of values for another stage than the one that the command names.
        if matches!(variables, Variables::Substitute(_)) && holds_only_values(node) {
            continue;
        }
        for item in list_items(node) {
            documents.extend(to_document(item, file, &source, variables, findings));
        }
    }
    Ok(documents)
}

pub(super) fn repeated_key_error(file: &Path, repeated: RepeatedKey) -> String {
    let RepeatedKey { key, first_line, second_line } = repeated;
    let starts_document = ["apiVersion", "kind"].contains(&key);
    let advice = if starts_document { "is a `---` missing between them?" } else { "keep one" };
    let problem = format!("{key:?} is given twice, on lines {first_line} and {second_line}; {advice}");
    format!("{}:{second_line}: {problem}", file.display())
}

/// Whether a document is a map that has none of the fields by which an object is known.
fn holds_only_values(node: &Node) -> bool {
    let object_fields = ["apiVersion", "kind", "metadata", "spec"];
    matches!(node.value, Content::Map(_))
        && object_fields.iter().all(|name| yaml::field(node, name).is_none())
}

/// The items of a plain list or of a `List`, as `-o json` and `kubectl get -o yaml` write them, or
/// else the document itself.
fn list_items(node: &Node) -> &[Node] {
    let has_list_kind = yaml::text_field(node, "kind").is_some_and(|kind| kind.ends_with("List"));
    let list = match yaml::field(node, "items") {
        Some(items) if has_list_kind => items,
        _ => node,
    };
    match &list.value {
        Content::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}

/// `None` for a document that is empty, is not ours to apply, or lacks a variable's value.
fn to_document(
    node: &Node,
    file: &Path,
    source: &str,
    variables: &mut Variables,
    findings: &mut Findings,
) -> Option<Document> {
    if matches!(node.value, Content::Scalar(Value::Null)) {
        return None;
    }
    let mut document = Document::starting_at(file, node.referenced.line());

    let api_version = yaml::text_field(node, "apiVersion");
    let kind = yaml::text_field(node, "kind");
    let has_metadata = yaml::field(node, "metadata").is_some();
    match kinds::classify(api_version, kind, has_metadata) {
        Classification::Known(known) => {
            if known.name == DEPLOYMENT_CONFIG
                && let Variables::Survey(survey) = variables
                && let Some(defaults) = yaml::field(node, "variables")
            {
                survey.note_defaults(values::read_defaults(defaults, file, source));
            }

            document.kind = known.name.into();
            let mut converter = SchemaConverter {
                document: &mut document,
                findings,
                source,
                variables,
                is_incomplete: false,
            };
            let value = converter.convert(node, &known.schema, WHOLE_DOCUMENT);
            if converter.is_incomplete {
                return None;
            }
            document.value = value;
            if document.is_workflow() {
                let faults = workflow::values::wrong_types(WHOLE_DOCUMENT, &document.value, &known.schema);
                for fault in &faults {
                    findings.error(&document, &fault.field, &fault.message);
                }
                return faults.is_empty().then_some(document);
            }
            Some(document)
        }
        Classification::Foreign { warning } => {
            findings.warn(&document, WHOLE_DOCUMENT, warning);
            None
        }
        Classification::Invalid { field, problem } => {
            if let Some(value) = yaml::field(node, field) {
                document.lines.insert(field.to_owned(), value.referenced.line());
            }
            findings.error(&document, field, problem);
            None
        }
    }
}
