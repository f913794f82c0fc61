//! Builds a document from constants and from paths.

use serde_json::Value;

use crate::json::Json;
use crate::path::Path;

/// A member whose name has this ending takes its value from a path.
const PATH_SUFFIX: &str = ".$";

/// A state's `parameters`: JSON in which a member such as `"id.$": "$.order.id"` stands for the member `id`
/// with the value at that path. A path that starts with `$$` reads the context instead of the input.
#[derive(Clone, Debug)]
pub struct Template(Part);

#[derive(Clone, Debug)]
enum Part {
    Constant(Json),
    Input(Path),
    Context(Path),
    Array(Vec<Part>),
    Object(Vec<(String, Part)>),
}

/// Why a template can't be read or filled in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    /// It is not well written.
    #[error("{0}")]
    Malformed(String),
    /// This path must match a value, and doesn't.
    #[error("{0} matches nothing")]
    NoMatch(String),
    /// The document would be larger than [`Json::MAX_SIZE`].
    #[error("the parameters come to more than {} bytes", Json::MAX_SIZE)]
    TooLarge,
}

impl Template {
    /// Reads a template.
    pub fn new(value: &Value) -> Result<Self, TemplateError> {
        Part::new(value).map(Self)
    }

    /// Builds the document. A path that can match several values gives the array of them. Any other path
    /// must match.
    pub fn fill(&self, input: &Json, context: &Json) -> Result<Json, TemplateError> {
        self.0.fill(input, context)
    }
}

impl Part {
    fn new(value: &Value) -> Result<Self, TemplateError> {
        let members = match value {
            Value::Array(elements) => {
                return elements.iter().map(Self::new).collect::<Result<_, _>>().map(Self::Array);
            }
            Value::Object(members) => members,
            constant => return Ok(Self::Constant(constant.into())),
        };

        let mut parts = Vec::new();
        for (key, value) in members {
            let Some(name) = key.strip_suffix(PATH_SUFFIX) else {
                parts.push((key.clone(), Self::new(value)?));
                continue;
            };
            if members.contains_key(name) {
                return Err(TemplateError::Malformed(format!("{name:?} and {key:?} are both given")));
            }
            let text =
                value.as_str().ok_or_else(|| TemplateError::Malformed(format!("{key:?} must be a path")))?;
            let part = match text.strip_prefix('$').filter(|rest| rest.starts_with('$')) {
                Some(path) => path.parse().map(Self::Context),
                None => text.parse().map(Self::Input),
            };
            parts.push((
                name.to_owned(),
                part.map_err(|error| TemplateError::Malformed(format!("{key:?}: {error}")))?,
            ));
        }
        Ok(Self::Object(parts))
    }

    fn fill(&self, input: &Json, context: &Json) -> Result<Json, TemplateError> {
        let mut filled_size = 0_u64;
        // It stops early, since each path of a template may give an array as large as the document.
        let mut fill = |part: &Self| {
            let filled = part.fill(input, context)?;
            filled_size = filled_size.saturating_add(filled.size());
            if filled_size > Json::MAX_SIZE { Err(TemplateError::TooLarge) } else { Ok(filled) }
        };
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Input(path) => read(path, input, ""),
            Self::Context(path) => read(path, context, "$"),
            Self::Array(parts) => Ok(parts.iter().map(fill).collect::<Result<Vec<_>, _>>()?.into()),
            Self::Object(parts) => {
                let members = parts.iter().map(|(name, part)| Ok((name.as_str(), fill(part)?)));
                Ok(Json::object(members.collect::<Result<Vec<_>, _>>()?))
            }
        }
    }
}

/// `prefix` is what the path was written with, beyond its own text.
fn read(path: &Path, document: &Json, prefix: &str) -> Result<Json, TemplateError> {
    if path.is_singular() {
        return path
            .first(document)
            .cloned()
            .ok_or_else(|| TemplateError::NoMatch(format!("{prefix}{path}")));
    }
    path.all(document, Json::MAX_SIZE).ok_or(TemplateError::TooLarge)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_are_filled_in_and_a_missing_value_is_an_error() {
        let input = Json::parse(r#"{"rows": [{"id": 1}, {"id": 2}]}"#).unwrap();
        let context = Json::parse(r#"{"index": 7}"#).unwrap();
        let fill = |value| Template::new(&value)?.fill(&input, &context).map(|json| json.to_string());

        let template = json!({"text": "$.rows", "in": [{"ids.$": "$.rows[*].id", "n.$": "$$.index"}]});
        assert_eq!(fill(template).unwrap(), r#"{"text":"$.rows","in":[{"ids":[1,2],"n":7}]}"#);
        assert_eq!(fill(json!({"a.$": "$.row"})).unwrap_err().to_string(), "$.row matches nothing");
        assert_eq!(fill(json!({"a.$": "$$.item"})).unwrap_err().to_string(), "$$.item matches nothing");
        for malformed in [json!({"a.$": 1}), json!({"a.$": "rows"}), json!({"a.$": "$", "a": 1})] {
            assert!(Template::new(&malformed).is_err());
        }
    }
}
