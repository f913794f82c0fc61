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

/// Whether some values would make `name` of the template. The separators beside a reference are optional,
/// since `shop-$(var.stage)` is as likely to have replaced `shop` as `shop-prod`.
pub(super) fn fits_name(template: &str, name: &str) -> bool {
    let pieces = parse(template);
    let mut rest = name;
    for (index, piece) in pieces.iter().enumerate() {
        let Piece::Text(text) = piece else { continue };
        let text = text.trim_matches(['-', '.']);
        let after = if index == 0 {
            rest.strip_prefix(text)
        } else if index + 1 == pieces.len() {
            rest.ends_with(text).then_some("")
        } else {
            rest.split_once(text).map(|(_, after)| after)
        };
        let Some(after) = after else { return false };
        rest = after;
    }
    rest.is_empty() || matches!(pieces.last(), Some(Piece::Variable(_)))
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

    #[test]
    fn a_name_fits_a_template_with_or_without_values() {
        for (template, fitting, other) in [
            ("shop-$(var.a)", ["shop", "shop-prod"], "my-shop"),
            ("$(var.a).shop", ["shop", "shop.shop"], "shop-db"),
            ("a-$(var.a)-b-$(var.b)-c", ["a-b-c", "a-x-b-y-c"], "a-x-c"),
        ] {
            assert!(fitting.iter().all(|name| fits_name(template, name)), "{template}");
            assert!(!fits_name(template, other), "{template}");
        }
        assert!(fits_name("$(var.a)", "prod"));
    }
}
