//! Converts a [`Json`] from and to text, and `serde_json`'s values.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Number, Value};

use crate::json::{Json, Node};

/// Why a text is no [`Json`].
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    /// It is not JSON.
    #[error("it is not JSON: {0}")]
    Syntax(serde_json::Error),
    /// It is nested too deeply.
    #[error("it is nested more than {} levels deep", Json::MAX_DEPTH)]
    TooDeep,
    /// One of its strings has half of a surrogate pair.
    #[error("one of its strings is not Unicode: {0}")]
    NotUnicode(serde_json::Error),
}

impl Json {
    /// Reads JSON text, which may begin with a byte order mark.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let raw = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(ParseError::Syntax)?;
        from_raw(raw, Self::MAX_DEPTH)
    }

    /// The same as a `serde_json::Value`, if Kubernetes can hold that without rounding a number.
    pub fn to_exact_value(&self) -> Option<Value> {
        Some(match &self.0 {
            Node::Null => Value::Null,
            Node::Bool(value) => (*value).into(),
            Node::String(text) => (**text).into(),
            Node::Number(text) => {
                let number: Number = text.get().parse().ok()?;
                let is_exact = number.is_i64() || (number.is_f64() && Self::from(&number) == *self);
                is_exact.then_some(Value::Number(number))?
            }
            Node::Array(array) => {
                Value::Array(array.children.iter().map(Self::to_exact_value).collect::<Option<_>>()?)
            }
            Node::Object(object) => {
                let members = object.children.iter();
                let members = members.map(|(name, value)| Some((name.to_string(), value.to_exact_value()?)));
                Value::Object(members.collect::<Option<_>>()?)
            }
        })
    }
}

/// `serde_json` gives a number's own text only as a raw value, so each level is read as raw values.
fn from_raw(raw: &RawValue, depth_left: u32) -> Result<Json, ParseError> {
    let text = raw.get();
    let child = |raw| from_raw(raw, depth_left - 1);
    Ok(match text.bytes().next() {
        Some(b'[' | b'{') if depth_left == 0 => return Err(ParseError::TooDeep),
        Some(b'[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(ParseError::Syntax)?;
            elements.into_iter().map(child).collect::<Result<Vec<_>, _>>()?.into()
        }
        Some(b'{') => {
            let members: IndexMap<String, &RawValue> =
                serde_json::from_str(text).map_err(ParseError::NotUnicode)?;
            let members = members.into_iter().map(|(name, raw)| Ok((name, child(raw)?)));
            Json::object(members.collect::<Result<Vec<_>, ParseError>>()?)
        }
        Some(b'"') => serde_json::from_str::<String>(text).map_err(ParseError::NotUnicode)?.into(),
        Some(b't') => true.into(),
        Some(b'f') => false.into(),
        Some(b'n') | None => Json::NULL,
        Some(_) => Json(Node::Number(raw.to_owned().into())),
    })
}

impl From<&Number> for Json {
    fn from(number: &Number) -> Self {
        to_raw_value(number).map_or(Self::NULL, |text| Self(Node::Number(text.into())))
    }
}

impl From<i64> for Json {
    fn from(number: i64) -> Self {
        Self::from(&Number::from(number))
    }
}

/// What is not finite becomes `null`.
impl From<f64> for Json {
    fn from(number: f64) -> Self {
        Number::from_f64(number).as_ref().map_or(Self::NULL, Self::from)
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(value) => (*value).into(),
            Value::Number(number) => number.into(),
            Value::String(text) => text.as_str().into(),
            Value::Array(elements) => elements.iter().map(Self::from).collect::<Vec<_>>().into(),
            Value::Object(members) => {
                Self::object(members.iter().map(|(name, value)| (name.as_str(), value.into())))
            }
        }
    }
}

/// Numbers keep their digits only if the serializer writes `serde_json` text.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Node::Null => serializer.serialize_unit(),
            Node::Bool(value) => value.serialize(serializer),
            Node::Number(text) => text.serialize(serializer),
            Node::String(text) => text.serialize(serializer),
            Node::Array(array) => array.children.serialize(serializer),
            Node::Object(object) => object.children.serialize(serializer),
        }
    }
}

/// It works only with `serde_json`, and not inside a flattened struct or an internally tagged enum.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        // What the platform writes may wrap a document, as the cause of an error does.
        from_raw(&raw, 2 * Self::MAX_DEPTH).map_err(de::Error::custom)
    }
}

/// Compact JSON, or indented JSON with `{:#}`.
impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let write = if formatter.alternate() { serde_json::to_string_pretty } else { serde_json::to_string };
        formatter.write_str(&write(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_nulls_and_the_order_of_members_are_kept() {
        let text =
            r#"{"z":[123456789012345678901234567890,0.10000000000000000001,1E400,-0],"a":null,"é":"\n"}"#;
        let json = Json::parse(&format!("\u{feff} {text}\r\n")).unwrap();
        assert_eq!(json.to_string(), text);
        assert_eq!(serde_json::from_str::<Json>(text).unwrap(), json);
        assert_eq!(json.depth(), 2);
        assert!(json.size().abs_diff(text.len() as u64) <= 2);
    }

    #[test]
    fn deep_nesting_and_broken_text_are_refused() {
        let nested = |depth| Json::parse(&("[".repeat(depth) + &"]".repeat(depth)));
        assert!(nested(100).is_ok());
        assert!(matches!(nested(101), Err(ParseError::TooDeep)));
        assert!(matches!(nested(100_000), Err(ParseError::TooDeep)));
        assert!(matches!(Json::parse("{a}"), Err(ParseError::Syntax(_))));
        assert!(matches!(Json::parse(r#"["\ud800"]"#), Err(ParseError::NotUnicode(_))));
    }

    #[test]
    fn only_what_keeps_its_digits_becomes_a_value() {
        let is_exact = |text| Json::parse(text).unwrap().to_exact_value().is_some();
        assert!(is_exact(r#"{"a": [9223372036854775807, 0.1, 1.50, null]}"#));
        assert!(!is_exact("[9223372036854775808]"));
        assert!(!is_exact("0.10000000000000000001"));
        assert!(!is_exact("1e400"));
    }
}
