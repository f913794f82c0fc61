//! JSONPath, for reading and for writing.
//!
//! `syntax` parses a path with `jsonpath-rust`. `read` and `write` walk the document themselves, and leave only
//! filters and slices to that crate. It would keep a copy of the whole location of every value that it visits,
//! so that a small document with a long name in it could fill the memory.

mod read;
mod syntax;
mod write;

use std::{fmt, str::FromStr};

use jsonpath_rust::parser::model::{Segment, Selector};

/// A JSONPath, as in RFC 9535.
#[derive(Clone, Debug)]
pub struct Path {
    text: String,
    /// The part up to the last segment that can match several values.
    segments: Vec<Segment>,
    /// The names and indexes after that.
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Member(String),
    Element(i64),
}

/// Why a path can't be read, or can't be written to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PathError(String);

impl FromStr for Path {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        let mut segments = syntax::parse(text).map_err(PathError)?;
        let mut steps = Vec::new();
        while let Some(Segment::Selector(selector)) = segments.last() {
            match selector {
                Selector::Name(name) => steps.push(Step::Member(name.clone())),
                Selector::Index(index) => steps.push(Step::Element(*index)),
                _ => break,
            }
            segments.pop();
        }
        steps.reverse();
        Ok(Self { text: text.to_owned(), segments, steps })
    }
}

impl Path {
    /// Whether it is made of names and indexes alone, and so matches at most one value.
    pub fn is_singular(&self) -> bool {
        self.segments.is_empty()
    }
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let from_front = if index < 0 { index + length as i64 } else { index };
    usize::try_from(from_front).ok().filter(|position| *position < length)
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Json;

    const ROWS: &str = r#"{"rows":[{"n":1},{"n":2,"id":"b"},{"n":3,"id":"c"}],"odd 'name'":{"x":null}}"#;

    fn written(document: &str, path: &str) -> Result<String, String> {
        let mut json = Json::parse(document).unwrap();
        let outcome = path.parse::<Path>().unwrap().write(&mut json, true.into());
        let reread = Json::parse(&json.to_string()).unwrap();
        assert_eq!((json.size(), json.depth()), (reread.size(), reread.depth()));
        outcome.map(|()| json.to_string()).map_err(|error| {
            assert_eq!(json.to_string(), document);
            error.to_string()
        })
    }

    #[test]
    fn reading_gives_the_first_match() {
        let document = Json::parse(ROWS).unwrap();
        for (path, expected) in [
            ("$", Some(ROWS)),
            ("$.rows[-1].n", Some("3")),
            ("$.rows[*].id", Some(r#""b""#)),
            ("$..n", Some("1")),
            ("$.rows[1:].n", Some("2")),
            ("$.rows[2,0].n", Some("3")),
            ("$.rows[?(@.n > 2)].id", Some(r#""c""#)),
            (r#"$["odd 'name'"].x"#, Some("null")),
            ("$..[?@.n == $.rows[1].n].id", Some(r#""b""#)),
            ("$.rows[3]", None),
            ("$.rows[-4]", None),
            ("$.rows.n", None),
        ] {
            let found = path.parse::<Path>().unwrap().first(&document).map(Json::to_string);
            assert_eq!(found.as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn a_write_loses_neither_its_value_nor_any_other() {
        assert_eq!(written(r#"{"a":null}"#, "$.b.c").unwrap(), r#"{"a":null,"b":{"c":true}}"#);
        assert_eq!(written("null", "$.b").unwrap(), r#"{"b":true}"#);
        assert_eq!(written("[1,[[2]]]", "$[-1]").unwrap(), "[1,true]");
        assert_eq!(written("[1]", "$").unwrap(), "true");
        assert_eq!(
            written(r#"{"a'\\":{},"b":{}}"#, "$.*.x").unwrap(),
            r#"{"a'\\":{"x":true},"b":{"x":true}}"#
        );

        assert!(written("[1]", "$.b").unwrap_err().ends_with(r#""b" would be a member of an array"#));
        assert!(written(r#"{"a":null}"#, "$.a.b").unwrap_err().ends_with("member of null"));
        assert!(written(r#"{"a":[1]}"#, "$.a[1]").unwrap_err().ends_with("the array has 1 elements"));
        assert!(written("[{},2]", "$[*].x").unwrap_err().ends_with("member of a number"));
        assert!(written("[]", "$[*].x").unwrap_err().ends_with("it matches nothing"));
    }

    #[test]
    fn a_dotted_name_may_be_any_word() {
        assert_eq!(
            written("{}", "$.2fa.first-name.a:b#é").unwrap(),
            r#"{"2fa":{"first-name":{"a:b#é":true}}}"#
        );
        assert_eq!(written("{}", "$['...((((((((((((?*']").unwrap(), r#"{"...((((((((((((?*":true}"#);
        assert_eq!(
            written(r#"{"404":[{"404":1}],"a":{"404":2}}"#, "$..404").unwrap(),
            r#"{"404":true,"a":{"404":true}}"#
        );
    }

    #[test]
    fn a_long_name_above_many_values_costs_no_more_than_its_text() {
        let mut document =
            Json::object([("n".repeat(1 << 20), vec![Json::object([("id", true.into())]); 100_000].into())]);
        for path in ["$..id", "$.*[*].id", "$.*[?@.id].id"] {
            let path: Path = path.parse().unwrap();
            path.write(&mut document, false.into()).unwrap();
            assert_eq!(path.all(&document, u64::MAX).unwrap().as_array().unwrap().len(), 100_000);
            assert!(path.all(&document, 1000).is_none());
        }
    }

    #[test]
    fn what_is_malformed_or_too_costly_is_refused() {
        for path in [
            "",
            "a.b",
            "$.",
            "$.a]",
            "$[?@..a]",
            "$[?$[?@]]",
            "$[?count(@[*]) > 1]",
            "$[",
            "$..*..*..*",
            &format!("$.{}", "a".repeat(600)),
        ] {
            assert!(path.parse::<Path>().is_err(), "{path}");
        }
    }
}
