//! Parses YAML within limits, and keeps the line of every value.

use std::{collections::HashMap, fmt, path::Path};

use anyhow::{Result, anyhow};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, Location, MessageFormatter, NonFiniteFloatPolicy, Spanned,
    UserMessageFormatter, budget::BudgetBreach,
};

use crate::input::MIB;

pub(super) const MAX_FILE_BYTES: u64 = 32 * MIB;
const MAX_DOCUMENTS: usize = 100_000;
/// Keys, values, lists and maps. What an alias stands for counts each time, as it does in the next limit.
const MAX_NODES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(Spanned<String>, Node)>),
}

pub(super) type Node = Spanned<Content>;

/// A key that one map has twice.
pub(super) struct RepeatedKey<'a> {
    pub(super) key: &'a str,
    pub(super) first_line: u64,
    pub(super) second_line: u64,
}

/// The documents in `text`. Errors name `path`.
pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Node>> {
    let options = serde_saphyr::options! {
        // Kubernetes reads YAML 1.1, where a file mode such as 0644 is octal.
        legacy_octal_numbers: true,
        // A commit such as 12e4567 is text, though it reads as a number too large to hold.
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        // `repeated_key` finds these, with both of their lines.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // The parser would refuse a long run of comments that it had to keep.
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            max_depth: MAX_DEPTH,
            // The limits above bound these too.
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| match error.location() {
        Some(location) => anyhow!("{}:{}: {}", path.display(), location.line(), describe(&error)),
        None => anyhow!("{}: {}", path.display(), describe(&error)),
    })
}

/// Says what is wrong in the words of someone who writes YAML, and names the limit that was passed.
fn describe(error: &Error) -> String {
    let too_deep = || format!("nested deeper than the limit of {MAX_DEPTH} levels");
    match error {
        Error::AliasError { error, .. } => describe(error),
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("more than the limit of {MAX_DOCUMENTS} documents in one file; split it")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            format!(
                "more than the limit of {MAX_NODES} keys and values in one file, with aliases written out"
            )
        }
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
            format!("more than the limit of {} MiB of text, with aliases written out", MAX_TEXT_BYTES >> 20)
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. }
        | Error::AliasReplayStackDepthExceeded { .. } => too_deep(),
        // The parser looks ahead through brackets, and stops at a depth of its own.
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => too_deep(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            "its anchors and aliases stand for more than the limit of a million keys and values, or 64 MiB"
                .into()
        }
        Error::UnknownAnchor { .. } => {
            "a value that starts with `*` is an alias, and this one has no anchor; put a glob in quotes"
                .into()
        }
        error => format!("not valid YAML: {}", UserMessageFormatter.format_message(error)),
    }
}

/// The first key that some map in `node` has twice.
pub(super) fn repeated_key(node: &Node) -> Option<RepeatedKey<'_>> {
    match &node.value {
        Content::Scalar(_) => None,
        Content::List(items) => items.iter().find_map(repeated_key),
        Content::Map(entries) => {
            let mut lines = HashMap::new();
            for (key, value) in entries {
                let line = key.referenced.line();
                if let Some(first_line) = lines.insert(&key.value, line) {
                    return Some(RepeatedKey { key: &key.value, first_line, second_line: line });
                }
                if let Some(repeated) = repeated_key(value) {
                    return Some(repeated);
                }
            }
            None
        }
    }
}

/// The value of a key in a map, whatever the key's letter case.
pub(super) fn field<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    let Content::Map(entries) = &node.value else { return None };
    entries.iter().find(|(key, _)| key.value.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// A [`field`] that is a string.
pub(super) fn text_field<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    let Content::Scalar(value) = &field(node, name)?.value else { return None };
    value.as_str()
}

/// A number or boolean as it was typed in `source`, for a field that wants text: `1.10` is not `1.1`.
pub(super) fn spelling<'a>(node: &Node, source: &'a str) -> Option<&'a str> {
    let start = usize::try_from(node.defined.span().byte_offset()?).ok()?;
    let mut words = source.get(start..)?.split([' ', '\t', '\n', ',', ']', '}']);
    // An anchor (`&name`) or a tag (`!tag`) may come before the value.
    words.find(|word| !word.is_empty() && !word.starts_with(['&', '!']))
}

/// The line of each place where `source` has `text`, from `start` on.
pub(super) fn lines_of(text: &str, start: &Location, source: &str) -> impl Iterator<Item = u64> {
    let offset = start.span().byte_offset().and_then(|offset| usize::try_from(offset).ok());
    let rest = offset.and_then(|offset| source.get(offset..)).unwrap_or_default();
    let mut line = start.line();
    let mut counted_bytes = 0;
    rest.match_indices(text).map(move |(position, _)| {
        line += rest[counted_bytes..position].matches('\n').count() as u64;
        counted_bytes = position;
        line
    })
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        // JSON has no infinity, and would make it null. No field takes this number, but one may want its
        // spelling.
        let finite = if value.is_finite() { value } else { f64::MAX };
        Ok(Content::Scalar(finite.into()))
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            items.push(item);
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(Content::Map(entries))
    }
}
