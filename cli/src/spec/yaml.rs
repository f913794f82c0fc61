//! YAML as people save it, with the line of every value.

use std::{fmt, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

const MAX_FILE_BYTES: u64 = 32 << 20;

/// Reads UTF-8, or the UTF-16 that PowerShell writes, with any line ends.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("can't read {}", path.display()))?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "{}: larger than the limit of 32 MiB", path.display());
    let wide = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
            .map_err(|_| anyhow!("{}: not valid UTF-16; save it as UTF-8", path.display()))
    };
    let text = match &bytes[..] {
        [0xFF, 0xFE, units @ ..] => wide(units, u16::from_le_bytes)?,
        [0xFE, 0xFF, units @ ..] => wide(units, u16::from_be_bytes)?,
        narrow => str::from_utf8(narrow).map(str::to_owned).map_err(|error| {
            let line = narrow[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            anyhow!("{}:{line}: not UTF-8; save it as UTF-8", path.display())
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(Spanned<String>, Node)>),
}

pub(super) type Node = Spanned<Content>;

pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Node>> {
    // Kubernetes reads YAML 1.1, where a file mode such as 0644 is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| match error.location() {
        Some(at) => anyhow!("{}:{}: {error}", path.display(), at.line()),
        None => anyhow!("{}: {error}", path.display()),
    })
}

/// A number or boolean as it was typed, for a field that wants text: `1.10` is not `1.1`.
pub(super) fn spelling<'a>(node: &Node, lines: &[&'a str]) -> Option<&'a str> {
    let line = lines.get((node.defined.line() as usize).checked_sub(1)?)?;
    let start = line.char_indices().nth((node.defined.column() as usize).checked_sub(1)?)?.0;
    line[start..]
        .split([' ', '\t', ',', ']', '}'])
        .find(|word| !word.is_empty() && !word.starts_with(['&', '!']))
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyContent)
    }
}

struct AnyContent;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for AnyContent {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Content::Map)
    }
}
