//! From loosely written YAML to the JSON of a kind, remembering where each field was.

use std::{
    collections::HashMap,
    fmt::Display,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use fissile_resources::Kind;
use serde_json::{Map, Value, json};

use super::yaml::{self, Content, Node};

pub(super) const DEPLOYMENT_CONFIG: &str = "DeploymentConfig";
pub(super) const UPLOAD_SPEC: &str = "ArchiveUploadSpec";
/// How a schema's description says that a field has no effect.
const INERT: &str = "not acted on";

/// One YAML document.
#[derive(Clone)]
pub(super) struct Document {
    pub(super) kind: String,
    pub(super) value: Value,
    pub(super) file: PathBuf,
    /// By field path, such as `spec.secrets[0].name`. The document itself is `""`.
    lines: HashMap<String, u64>,
}

impl Document {
    /// `file:line: field`. A field that wasn't written gets the line of its nearest parent.
    pub(super) fn place(&self, field: &str) -> String {
        let parents = field.rmatch_indices(['.', '[']).map(|(end, _)| &field[..end]);
        let line = [field].into_iter().chain(parents).chain([""]).find_map(|path| self.lines.get(path));
        let place = format!("{}:{}", self.file.display(), line.unwrap_or(&1));
        if field.is_empty() { place } else { format!("{place}: {field}") }
    }
}

/// All that is wrong with some files, so that one run shows it all.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) errors: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Findings {
    pub(super) fn error(&mut self, document: &Document, field: &str, problem: impl Display) {
        self.errors.push(format!("{}: {problem}", document.place(field)));
    }

    pub(super) fn warn(&mut self, document: &Document, field: &str, problem: impl Display) {
        self.warnings.push(format!("{}: {problem}", document.place(field)));
    }

    /// Shows the warnings, and fails with the errors.
    pub(super) fn conclude(self) -> Result<()> {
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
        ensure!(self.errors.is_empty(), "the specs are invalid:\n  {}", self.errors.join("\n  "));
        Ok(())
    }
}

/// The documents of a file whose kinds are known.
pub(super) fn read(file: &Path, findings: &mut Findings) -> Vec<Document> {
    let parsed = yaml::read_text(file).and_then(|text| Ok((yaml::parse(file, &text)?, text)));
    let Ok((nodes, text)) = parsed.map_err(|error| findings.errors.push(format!("{error:#}"))) else {
        return Vec::new();
    };
    let source: Vec<_> = text.lines().collect();
    let mut documents = Vec::new();
    for node in nodes.iter().flat_map(members) {
        let lines = HashMap::from([(String::new(), node.referenced.line())]);
        let mut document = Document { kind: String::new(), value: Value::Null, file: file.to_owned(), lines };
        let Some(written) = text_of(node, "kind") else {
            if !matches!(node.value, Content::Scalar(Value::Null)) {
                findings.warn(&document, "", "this document has no `kind`, and is skipped");
            }
            continue;
        };
        // Knative and others have a kind `Function` or `Package` of their own.
        let group = text_of(node, "apiVersion").and_then(|version| Some(version.split_once('/')?.0));
        let Some((kind, schema)) =
            schema_of(written).filter(|_| group.is_none_or(|group| group == "fission.io"))
        else {
            findings.warn(
                &document,
                "",
                format!("kind {written:?} is not one that specs apply, and is skipped"),
            );
            continue;
        };
        document.kind = kind.into();
        document.value =
            Shaper { document: &mut document, findings, source: &source }.shape(node, &schema, "");
        documents.push(document);
    }
    documents
}

/// The items of a `List`, as `kubectl get -o yaml` writes it, or else the document itself.
fn members(node: &Node) -> &[Node] {
    match field(node, "items").map(|items| &items.value) {
        Some(Content::List(items)) if text_of(node, "kind") == Some("List") => items,
        _ => std::slice::from_ref(node),
    }
}

fn field<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    let Content::Map(entries) = &node.value else { return None };
    entries.iter().find(|(key, _)| key.value.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn text_of<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    let Content::Scalar(value) = &field(node, name)?.value else { return None };
    value.as_str()
}

fn record(texts: &[&str], others: Value) -> Value {
    let mut properties = others;
    texts.iter().for_each(|name| properties[name] = json!({"type": "string"}));
    json!({"type": "object", "properties": properties})
}

/// A kind's proper name, and the schema of what a spec file may say of it.
fn schema_of(written: &str) -> Option<(&'static str, Value)> {
    let texts = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let list = json!({"type": "array", "items": {"type": "string"}});
    if written.eq_ignore_ascii_case(DEPLOYMENT_CONFIG) {
        return Some((DEPLOYMENT_CONFIG, record(&["apiVersion", "kind", "name", "uid"], json!({}))));
    }
    if written.eq_ignore_ascii_case(UPLOAD_SPEC) {
        let others =
            json!({"include": list, "exclude": list, "git": record(&["url", "ref", "subpath"], json!({}))});
        return Some((UPLOAD_SPEC, record(&["apiVersion", "kind", "name", "rootdir"], others)));
    }
    let kind = Kind::STORED.into_iter().find(|kind| kind.name.eq_ignore_ascii_case(written))?;
    let mut schema = if kind.is_fission() {
        fissile_resources::schema::schema(kind)
    } else {
        let maps = json!({"data": texts, "stringData": texts, "binaryData": texts, "immutable": {"type": "boolean"}});
        record(&["apiVersion", "kind", "type"], maps)
    };
    let properties = &mut schema["properties"];
    let mut metadata = json!({"labels": texts, "annotations": texts});
    for key in [
        "creationTimestamp",
        "generation",
        "resourceVersion",
        "uid",
        "selfLink",
        "managedFields",
        "finalizers",
    ] {
        metadata[key] = json!({"discard": true});
    }
    properties["metadata"] = record(&["name", "namespace"], metadata);
    properties["status"] = json!({"discard": true});
    if kind == Kind::FUNCTION {
        for key in ["type", "url", "ref", "subpath", "entrypoint"] {
            properties["spec"]["properties"]["package"]["properties"][key] = json!({"type": "string"});
        }
    }
    Some((kind.name, schema))
}

struct Shaper<'a> {
    document: &'a mut Document,
    findings: &'a mut Findings,
    source: &'a [&'a str],
}

impl Shaper<'_> {
    /// Wrong shapes pass through: validation reports them.
    fn shape(&mut self, node: &Node, schema: &Value, path: &str) -> Value {
        match (&node.value, schema["type"].as_str()) {
            (Content::Scalar(value @ (Value::Number(_) | Value::Bool(_))), Some("string")) => {
                yaml::spelling(node, self.source).map_or_else(|| value.to_string(), str::to_owned).into()
            }
            (Content::Scalar(Value::String(text)), Some("integer")) => {
                text.parse::<i64>().map_or_else(|_| text.as_str().into(), Value::from)
            }
            (Content::Scalar(Value::String(text)), Some("array")) if schema["items"]["type"] == "string" => {
                json!([text])
            }
            (Content::Scalar(value), _) => value.clone(),
            (Content::List(items), _) => (items.iter().enumerate())
                .map(|(index, item)| {
                    let path = format!("{path}[{index}]");
                    self.document.lines.insert(path.clone(), item.referenced.line());
                    self.shape(item, &schema["items"], &path)
                })
                .collect(),
            (Content::Map(entries), _) => {
                let mut shaped = Map::new();
                for (key, value) in entries {
                    self.entry(&mut shaped, (&key.value, key.referenced.line()), value, schema, path);
                }
                shaped.into()
            }
        }
    }

    fn entry(
        &mut self,
        map: &mut Map<String, Value>,
        key: (&str, u64),
        node: &Node,
        parent: &Value,
        path: &str,
    ) {
        let (written, line) = key;
        let (properties, of_each) = (parent["properties"].as_object(), &parent["additionalProperties"]);
        // Go's JSON decoder ignores the case of keys, and real specs lean on that.
        let known = properties.into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(written));
        let guessed;
        let (key, schema) = match known {
            Some((name, schema)) => (name.clone(), schema),
            None if properties.is_some() || of_each.is_object() => (written.to_owned(), of_each),
            None => {
                let mut key = written.to_owned();
                key.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
                guessed = kubernetes_schema(&key);
                (key, &guessed)
            }
        };
        if schema["discard"] == true {
            return;
        }
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        if self.document.lines.insert(path.clone(), line).is_some() && map.contains_key(&key) {
            self.findings.error(self.document, &path, "is given twice");
        }
        let value = self.shape(node, schema, &path);
        let is_unknown = properties.is_some() && known.is_none();
        let is_inert = schema["description"].as_str().is_some_and(|about| about.contains(INERT));
        if (is_unknown || is_inert) && !is_blank(&value) {
            let problem = if is_unknown { "is not a field that Fissile knows" } else { "is not supported" };
            self.findings.warn(self.document, &path, format!("{problem}, and has no effect"));
        }
        if of_each.is_object() && value.is_null() {
            map.insert(key, if of_each["type"] == "string" { json!("") } else { value });
        } else if !(value.is_null() || is_unknown && is_blank(&value)) {
            map.insert(key, value);
        }
    }
}

/// The kinds' schemas leave pod specs and the like open. These are the fields in them that people
/// write as numbers though they are text, and the maps whose keys are the user's own.
fn kubernetes_schema(key: &str) -> Value {
    match key {
        "name" | "value" | "image" | "averageValue" | "sizeLimit" => json!({"type": "string"}),
        "command" | "args" | "values" => json!({"type": "array", "items": {"type": "string"}}),
        "limits" | "requests" | "labels" | "annotations" | "matchLabels" | "nodeSelector"
        | "volumeAttributes" | "options" => {
            json!({"type": "object", "additionalProperties": {"type": "string"}})
        }
        _ => Value::Null,
    }
}

pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        value => value.is_null() || *value == "",
    }
}
