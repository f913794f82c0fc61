//! JSONPath, for reading and for writing.

use std::{fmt, str::FromStr, sync::Arc};

use jsonpath_rust::parser::model::{JpQuery, Segment, Selector};
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::{QueryRef, js_path_process};

use crate::json::{Json, Node};

const MAX_BYTES: usize = 512;
/// Each of these multiplies the work of reading or following a path.
const MAX_REPEATS: [(&str, usize); 4] = [("..", 2), ("?", 4), ("(", 10), (",", 12)];

/// A JSONPath, as in RFC 9535.
#[derive(Clone, Debug)]
pub struct Path {
    text: String,
    /// The part up to the last segment that can match several values, if there is one.
    query: Option<JpQuery>,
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
        if text.len() > MAX_BYTES {
            return Err(PathError(format!("a path may have {MAX_BYTES} bytes")));
        }
        if let Some((part, most)) = MAX_REPEATS.iter().find(|(part, most)| text.matches(part).count() > *most)
        {
            return Err(PathError(format!("a path may have {part:?} at most {most} times")));
        }
        Self::parse(text)
    }
}

impl Path {
    fn parse(text: &str) -> Result<Self, PathError> {
        let mut query = parse_json_path(text).map_err(|_| not_a_path(text))?;
        let mut steps = Vec::new();
        while let Some(Segment::Selector(selector)) = query.segments.last() {
            match selector {
                Selector::Name(name) => steps.push(Step::Member(name.clone())),
                Selector::Index(index) => steps.push(Step::Element(*index)),
                _ => break,
            }
            query.segments.pop();
        }
        steps.reverse();
        Ok(Self { text: text.to_owned(), query: (!query.segments.is_empty()).then_some(query), steps })
    }

    /// Whether it is made of names and indexes alone, and so matches at most one value.
    pub fn is_singular(&self) -> bool {
        self.query.is_none()
    }

    /// The first value that it matches.
    pub fn first<'a>(&self, document: &'a Json) -> Option<&'a Json> {
        match &self.query {
            None => self.follow_steps(document),
            Some(query) => {
                matches(query, document).into_iter().find_map(|found| self.follow_steps(found.val))
            }
        }
    }

    /// Every value that it matches.
    pub fn all<'a>(&self, document: &'a Json) -> Vec<&'a Json> {
        let Some(query) = &self.query else { return self.first(document).into_iter().collect() };
        matches(query, document).into_iter().filter_map(|found| self.follow_steps(found.val)).collect()
    }

    fn follow_steps<'a>(&self, start: &'a Json) -> Option<&'a Json> {
        self.steps.iter().try_fold(start, |value, step| match step {
            Step::Member(name) => value.member(name),
            Step::Element(index) => {
                let elements = value.as_array()?;
                elements.get(position(*index, elements.len())?)
            }
        })
    }

    /// Puts `value` at every place that the path names, and makes the objects that are missing on the way.
    /// A document that is `null` counts as missing. After an error, the document is as it was.
    pub fn write(&self, document: &mut Json, value: Json) -> Result<(), PathError> {
        let refusal = |cause| PathError(format!("nothing can be written at {self}: {cause}"));
        let Some(query) = &self.query else {
            let root = Some(document.clone()).filter(|root| !root.is_null());
            *document = write_at(root, &self.steps, &value).map_err(refusal)?;
            return Ok(());
        };

        let places = matches(query, document);
        if places.is_empty() {
            return Err(refusal("it matches nothing".to_owned()));
        }
        let mut written = document.clone();
        for place in places {
            let mut steps = Self::parse(&place.path)?.steps;
            steps.extend_from_slice(&self.steps);
            written = write_at(Some(written), &steps, &value).map_err(refusal)?;
        }
        *document = written;
        Ok(())
    }
}

fn matches<'a>(query: &JpQuery, document: &'a Json) -> Vec<QueryRef<'a, Json>> {
    js_path_process(query, document).unwrap_or_default()
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let from_front = if index < 0 { index + length as i64 } else { index };
    usize::try_from(from_front).ok().filter(|position| *position < length)
}

fn write_at(target: Option<Json>, steps: &[Step], value: &Json) -> Result<Json, String> {
    let Some((step, rest)) = steps.split_first() else { return Ok(value.clone()) };
    let Some(mut target) = target else {
        let Step::Member(name) = step else { return Err("there is no array there".to_owned()) };
        return Ok(Json::object([(name.as_str(), write_at(None, rest, value)?)]));
    };

    let type_name = target.type_name();
    match (step, &mut target.0) {
        (Step::Member(name), Node::Object(object)) => {
            Arc::make_mut(object).change(name, |member| write_at(member, rest, value))?;
        }
        (Step::Element(index), Node::Array(array)) => {
            let length = array.children.len();
            let position =
                position(*index, length).ok_or_else(|| format!("the array has {length} elements"))?;
            Arc::make_mut(array).change(position, |element| write_at(Some(element), rest, value))?;
        }
        (Step::Member(name), _) => return Err(format!("{name:?} would be a member of {type_name}")),
        (Step::Element(index), _) => return Err(format!("[{index}] would be an element of {type_name}")),
    }
    Ok(target)
}

fn not_a_path(text: &str) -> PathError {
    let advice = if text.starts_with('$') {
        "write a name that has more than letters, digits and '_' as in $['first-name']"
    } else {
        "it must start with $, as in $.order.id"
    };
    PathError(format!("{text:?} is not a JSONPath; {advice}"))
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn what_is_malformed_or_too_costly_is_refused() {
        for path in ["", "a.b", "$.", "$.first-name", "$[", "$..*..*..*", &format!("$.{}", "a".repeat(600))] {
            assert!(path.parse::<Path>().is_err(), "{path}");
        }
    }
}
