//! Route templates: literal text, `{name}` and `{name:regex}`.

use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};

const MAX_TEMPLATE_BYTES: usize = 4096;
const MAX_PARAMETERS: usize = 32;
const MAX_COMPILED_REGEX_BYTES: usize = 1 << 20;

/// A parsed route path.
///
/// `{name}` captures one or more characters other than `/`. `{name:regex}` captures what the
/// expression matches, which may cross slashes. All other text is literal.
///
/// ```
/// use router_core::Template;
///
/// assert!(Template::parse("/users/{id:[0-9]+}/posts/{slug}").is_ok());
/// assert!(Template::parse("/users/{id").is_err());
/// ```
#[derive(Clone, Debug)]
pub struct Template {
    text: Box<str>,
    parts: Box<[Part]>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(Range<usize>),
    Parameter { name: Range<usize>, pattern: Option<Range<usize>> },
}

/// Why a template was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// It doesn't start with `/`.
    #[error("the path must start with '/'")]
    NotAbsolute,
    /// It is longer than 4,096 bytes or has more than 32 parameters.
    #[error("the path may have at most {MAX_TEMPLATE_BYTES} bytes and {MAX_PARAMETERS} parameters")]
    TooLarge,
    /// A brace has no partner.
    #[error("the path has unbalanced braces")]
    UnbalancedBraces,
    /// A parameter's name is empty or has a character other than a letter, a digit or `_`.
    #[error("parameter name {0:?} must consist of letters, digits and '_'")]
    InvalidName(String),
    /// Two parameters would be sent in the same header.
    #[error("parameter {0:?} appears twice")]
    DuplicateName(String),
    /// A parameter's expression doesn't compile.
    #[error("invalid regular expression: {0}")]
    InvalidRegex(String),
}

/// One `/`-separated piece of a template, as the route index sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segment<'a> {
    Literal(&'a str),
    /// Exactly one `{name}`.
    Parameter,
    /// Text and parameters mixed, none of which can match a slash.
    Mixed,
    /// Holds an expression, so it may span any number of segments. Always the last.
    Open,
}

impl Template {
    /// Parses and checks a template.
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        let template = Self::scan(text)?;
        if template.needs_regex() {
            template.compile("$")?;
        }
        Ok(template)
    }

    /// The text that was parsed.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn scan(text: &str) -> Result<Self, TemplateError> {
        if !text.starts_with('/') {
            return Err(TemplateError::NotAbsolute);
        }
        if text.len() > MAX_TEMPLATE_BYTES {
            return Err(TemplateError::TooLarge);
        }
        let (mut parts, mut depth, mut start) = (Vec::new(), 0_usize, 0);
        for (at, byte) in text.bytes().enumerate() {
            match (byte, depth) {
                (b'{', 0) => {
                    parts.push(Part::Literal(start..at));
                    (start, depth) = (at + 1, 1);
                }
                (b'{', _) => depth += 1,
                (b'}', 0) => return Err(TemplateError::UnbalancedBraces),
                (b'}', 1) => {
                    let colon = text[start..at].find(':').map(|offset| start + offset);
                    let (name, pattern) = (start..colon.unwrap_or(at), colon.map(|colon| colon + 1..at));
                    parts.push(Part::Parameter { name, pattern });
                    (start, depth) = (at + 1, 0);
                }
                (b'}', _) => depth -= 1,
                _ => {}
            }
        }
        if depth > 0 {
            return Err(TemplateError::UnbalancedBraces);
        }
        parts.push(Part::Literal(start..text.len()));
        let template = Self { text: text.into(), parts: parts.into() };
        template.check_names()?;
        Ok(template)
    }

    fn check_names(&self) -> Result<(), TemplateError> {
        if self.names().count() > MAX_PARAMETERS {
            return Err(TemplateError::TooLarge);
        }
        for (index, name) in self.names().enumerate() {
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(TemplateError::InvalidName(name.to_owned()));
            }
            if self.names().take(index).any(|earlier| earlier.eq_ignore_ascii_case(name)) {
                return Err(TemplateError::DuplicateName(name.to_owned()));
            }
        }
        Ok(())
    }

    /// The parameters' names, in order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Parameter { name, .. } => Some(&self.text[name.clone()]),
            Part::Literal(_) => None,
        })
    }

    /// The segments after the leading slash.
    pub(crate) fn segments(&self) -> Vec<Segment<'_>> {
        let mut segments = Vec::new();
        let mut current = Segment::Literal("");
        for part in &self.parts {
            match part {
                Part::Literal(range) => {
                    for (index, piece) in self.text[range.clone()].split('/').enumerate() {
                        if index > 0 {
                            segments.push(std::mem::replace(&mut current, Segment::Literal(piece)));
                        } else if !piece.is_empty() {
                            current = Segment::Mixed;
                        }
                    }
                }
                Part::Parameter { pattern: Some(_), .. } => {
                    current = Segment::Open;
                    break;
                }
                Part::Parameter { pattern: None, .. } => {
                    current = if current == Segment::Literal("") { Segment::Parameter } else { Segment::Mixed };
                }
            }
        }
        segments.push(current);
        segments.remove(0);
        segments
    }

    /// Whether comparing segments is not enough to match this template.
    pub(crate) fn needs_regex(&self) -> bool {
        self.segments().iter().any(|segment| matches!(segment, Segment::Mixed | Segment::Open))
    }

    /// An expression for the template followed by `tail`. Parameter `n` is the group `__n`.
    pub(crate) fn compile(&self, tail: &str) -> Result<Regex, TemplateError> {
        let invalid = |error: regex::Error| TemplateError::InvalidRegex(error.to_string());
        let build = |source: &str| RegexBuilder::new(source).size_limit(MAX_COMPILED_REGEX_BYTES).build();
        let mut source = String::from("^");
        for (index, part) in self.parts.iter().enumerate() {
            match part {
                Part::Literal(range) => source += &regex::escape(&self.text[range.clone()]),
                Part::Parameter { pattern: None, .. } => source += &format!("(?P<__{}>(?-u:[^/])+)", index / 2),
                Part::Parameter { pattern: Some(range), .. } => {
                    // Compiled alone first, so that `a)|(b` can't break out of its group.
                    let pattern = &self.text[range.clone()];
                    build(pattern).map_err(invalid)?;
                    source += &format!("(?P<__{}>{pattern})", index / 2);
                }
            }
        }
        build(&(source + tail)).map_err(invalid)
    }
}

#[cfg(test)]
mod tests {
    use super::{Segment::*, *};

    #[test]
    fn splits_into_segments() {
        for (text, expected) in [
            ("/", vec![Literal("")]),
            ("/a/b/", vec![Literal("a"), Literal("b"), Literal("")]),
            ("/a/{x}/c", vec![Literal("a"), Parameter, Literal("c")]),
            ("/{x}.json/{y}{z}/v{n}", vec![Mixed, Mixed, Mixed]),
            ("/a/{x:[0-9]{2}/.*}/b", vec![Literal("a"), Open]),
        ] {
            assert_eq!(Template::parse(text).unwrap().segments(), expected, "{text}");
        }
    }

    #[test]
    fn names_the_fault() {
        let fault = |text: &str| Template::parse(text).unwrap_err();
        assert_eq!(fault("a"), TemplateError::NotAbsolute);
        assert_eq!(fault("/{"), TemplateError::UnbalancedBraces);
        assert_eq!(fault("/a}"), TemplateError::UnbalancedBraces);
        assert_eq!(fault("/{}"), TemplateError::InvalidName(String::new()));
        assert_eq!(fault("/{a-b}"), TemplateError::InvalidName("a-b".into()));
        assert_eq!(fault("/{id}/{ID}"), TemplateError::DuplicateName("ID".into()));
        assert_eq!(fault(&"/a".repeat(3000)), TemplateError::TooLarge);
        for text in ["/{a:[}", "/{a:x)|(y}", "/{a:(\\w{100}){100}}"] {
            assert!(matches!(fault(text), TemplateError::InvalidRegex(_)), "{text}");
        }
    }
}
