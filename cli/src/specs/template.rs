//! Finds the references to variables, `$(var.NAME)`, in a text.
//!
//! Unlike `${…}`, this form needs no quotes inside YAML's `{…}` and `[…]`, and means nothing in
//! Terraform, JavaScript or the usual template languages.

/// How a reference starts. A `$` before it makes it plain text.
pub(super) const OPENING: &str = "$(var.";
pub(super) const NAME_RULE: &str = "at most 253 letters, digits, '_', '-' and '.'";
const MAX_NAME_BYTES: usize = 253;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    /// A reference, by its variable's name.
    Variable(&'a str),
    /// An [`OPENING`] that has a `$` before it.
    Escaped,
    /// An [`OPENING`] that no name and `)` follow.
    Malformed,
}

pub(super) fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// Each [`OPENING`] gives one piece that is not `Text`. No `Text` is empty.
pub(super) fn parse(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once(OPENING) {
        text = after;
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Escaped]);
            continue;
        }

        pieces.push(Piece::Text(before));
        let name_end = after.find(|character| !is_name_character(character)).unwrap_or(after.len());
        let (name, rest) = after.split_at(name_end);
        match rest.strip_prefix(')') {
            Some(rest) if is_name(name) => {
                pieces.push(Piece::Variable(name));
                text = rest;
            }
            _ => pieces.push(Piece::Malformed),
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

/// The names of the variables that a text refers to.
pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    parse(text).into_iter().filter_map(|piece| match piece {
        Piece::Variable(name) => Some(name),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::{Piece::*, *};

    #[test]
    fn splits_a_text_at_its_references() {
        assert_eq!(parse("$(var.a)"), [Variable("a")]);
        assert_eq!(
            parse("é$(var.db.host)$(var.b-2)!"),
            [Text("é"), Variable("db.host"), Variable("b-2"), Text("!")]
        );
        assert_eq!(parse("x$$(var.a)"), [Text("x"), Escaped, Text("a)")]);
        assert_eq!(
            parse("$(var.)$(var.a b)$(var.é"),
            [Malformed, Text(")"), Malformed, Text("a b)"), Malformed, Text("é")]
        );
    }

    #[test]
    fn other_languages_variables_are_text() {
        let text = "${HOME} $(VAR) $$(VAR) $$ {{ x }} ${{ x }} {id} ${var.region} $(variable)";
        assert_eq!(parse(text), [Text(text)]);
    }
}
