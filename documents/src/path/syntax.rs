//! Parses a path, and refuses one that would cost too much to follow.

use jsonpath_rust::parser::{model::Segment, parse_json_path};

const MAX_BYTES: usize = 512;
/// Each of these multiplies the work of parsing or following a path.
const MAX_REPEATS: [(&str, usize); 3] = [("..", 2), ("(", 10), (",", 12)];
/// With these, a filter would go through many values for each one that it tests.
const REFUSED_IN_FILTERS: [&str; 4] = ["..", "*", ":", "?"];

pub(super) fn parse(text: &str) -> Result<Vec<Segment>, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("a path may have {MAX_BYTES} bytes"));
    }
    if !text.starts_with('$') {
        return Err(format!("{text:?} is not a JSONPath; it must start with $, as in $.order.id"));
    }

    let mut standard = String::new();
    let mut unquoted = String::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (dotted, tail) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        let brackets = scan_brackets(tail);
        rest = &tail[brackets.length..];

        let filter = brackets.unquoted.split_once('?').map_or("", |(_, filter)| filter);
        if let Some(refused) = REFUSED_IN_FILTERS.iter().find(|part| filter.contains(**part)) {
            return Err(format!(
                "a path inside a filter may have only names and indexes, and not {refused:?}"
            ));
        }
        standard += &with_names_in_brackets(dotted);
        standard += &brackets.rewritten;
        unquoted += dotted;
        unquoted += &brackets.unquoted;
    }
    if let Some((part, most)) = MAX_REPEATS.iter().find(|(part, most)| unquoted.matches(part).count() > *most)
    {
        return Err(format!("a path may have {part:?} at most {most} times"));
    }

    let advice = "write an unusual name as in $['first name'], and a filter as in $.rows[?(@.n > 1)]";
    let query = parse_json_path(&standard).map_err(|_| format!("{text:?} is not a JSONPath; {advice}"))?;
    Ok(query.segments)
}

/// One pair of brackets, with all that is in it.
#[derive(Default)]
struct Brackets {
    length: usize,
    /// With `$[0]` for each `$`, which is where `read` puts the document for a filter.
    rewritten: String,
    /// Without its quoted strings.
    unquoted: String,
}

/// Reads up to the bracket that closes the first, or else to the end.
fn scan_brackets(text: &str) -> Brackets {
    let mut brackets = Brackets::default();
    let mut depth = 0;
    let mut quote = None;
    let mut is_escaped = false;
    for character in text.chars() {
        brackets.length += character.len_utf8();
        brackets.rewritten.push(character);
        if quote.is_some() {
            quote.take_if(|quote| *quote == character && !is_escaped);
            is_escaped = character == '\\' && !is_escaped;
            continue;
        }
        brackets.unquoted.push(character);
        match character {
            '\'' | '"' => quote = Some(character),
            '$' => brackets.rewritten += "[0]",
            '[' => depth += 1,
            ']' if depth == 1 => break,
            ']' => depth -= 1,
            _ => {}
        }
    }
    brackets
}

/// Fission takes names such as `2fa` after a dot, which the standard takes only in brackets.
fn with_names_in_brackets(dotted: &str) -> String {
    let is_name = |word: &str| {
        !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "'\"\\*]()".contains(c))
    };
    let mut words = dotted.split('.');
    let mut written = words.next().unwrap_or_default().to_owned();
    for word in words {
        match (is_name(word), written.ends_with('.')) {
            (true, false) => written += &format!("['{word}']"),
            (true, true) => written += &format!(".['{word}']"),
            (false, _) => written += &format!(".{word}"),
        }
    }
    written
}
