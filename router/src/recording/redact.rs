//! Takes credentials out of a recording before it leaves the router. They are known by their names.

use fissile_protocol::feed::{Content, Exchange, Header, REDACTED};
use serde_json::Value;

use crate::message::{ticket, without_byte_order_mark};

/// A name that contains one of these, punctuation aside, is a credential's.
const CREDENTIAL_SUBSTRINGS: [&str; 13] = [
    "accesskey",
    "apikey",
    "authorization",
    "cookie",
    "credential",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "signature",
    "token",
];
/// These count only as a name's last word, so that `author` and `monkey` are left alone.
const CREDENTIAL_LAST_WORDS: [&str; 7] = ["auth", "key", "pass", "pwd", "session", "sessionid", "sig"];

pub(super) fn redact_exchange(mut exchange: Exchange) -> Exchange {
    exchange.target = redact_url(&exchange.target);
    if let Some(request) = &mut exchange.request {
        redact_content(request);
    }
    if let Some(response) = &mut exchange.response {
        redact_ticket(response);
        redact_content(response);
    }
    exchange
}

/// The answer to an asynchronous call has the ticket for its result in `Location`.
fn redact_ticket(response: &mut Content) {
    for header in response.headers.iter_mut().filter(|header| header.name == "location") {
        if let Ok(location) = str::from_utf8(&header.value) {
            header.value = ticket::redact(location).into();
        }
    }
}

/// Whether a header, a parameter or a field of this name is likely to hold a credential.
pub(crate) fn is_credential(name: &str) -> bool {
    let words = lower_case_words(name);
    let joined = words.concat();

    let has_substring = CREDENTIAL_SUBSTRINGS.iter().any(|substring| joined.contains(substring));
    let has_last_word = words.last().is_some_and(|word| CREDENTIAL_LAST_WORDS.contains(&word.as_str()));
    has_substring || has_last_word || joined.ends_with("sessionid")
}

/// Splits a name at punctuation, and where a capital follows a small letter, as in `apiKey`.
fn lower_case_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_small_letter = false;
    for character in name.chars() {
        if follows_small_letter && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(character.to_ascii_lowercase());
        follows_small_letter = character.is_ascii_lowercase();
    }

    let words = spaced.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn redact_content(content: &mut Content) {
    for header in &mut content.headers {
        redact_header(header);
    }
    redact_body(content);
}

fn redact_header(header: &mut Header) {
    if matches!(header.name.as_str(), "referer" | "location") {
        let url = String::from_utf8_lossy(&header.value);
        header.value = redact_url(&url).into();
    } else if is_credential(&header.name) {
        header.value = REDACTED.into();
    }
}

fn redact_body(content: &mut Content) {
    let body = without_byte_order_mark(&content.body);
    if body.is_empty() {
        return;
    }

    // JSON is known by its look, because it is often sent under another type, such as curl's default
    // of a form.
    let looks_like_json =
        matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) && body.contains(&b':');
    if looks_like_json && let Ok(mut json) = serde_json::from_slice::<Value>(body) {
        // A body without credentials keeps its spelling.
        let has_changed = redact_json(&mut json);
        if has_changed {
            content.body = json.to_string().into();
        }
        return;
    }

    let content_type = last_header(content, "content-type").unwrap_or_default();
    let content_type = String::from_utf8_lossy(content_type).to_ascii_lowercase();
    let is_compressed = last_header(content, "content-encoding").is_some();
    if looks_like_json || is_compressed || content_type.starts_with("multipart/") {
        // The body may have named fields, and can't be searched for them, so it is left out.
        content.body = Vec::new();
        content.partial = true;
    } else if content_type.starts_with("application/x-www-form-urlencoded") {
        content.body = redact_form(body);
    }
}

fn last_header<'a>(content: &'a Content, name: &str) -> Option<&'a [u8]> {
    let header = content.headers.iter().rfind(|header| header.name == name)?;
    Some(&header.value)
}

/// Returns whether anything was redacted.
fn redact_json(value: &mut Value) -> bool {
    let mut has_changed = false;
    match value {
        Value::Array(items) => {
            for item in items {
                has_changed |= redact_json(item);
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                if is_credential(name) {
                    *value = REDACTED.into();
                    has_changed = true;
                } else {
                    has_changed |= redact_json(value);
                }
            }
        }
        _ => {}
    }
    has_changed
}

/// Redacts the query, and the fragment too, which is where OAuth's redirects put tokens.
fn redact_url(url: &str) -> String {
    let (before_fragment, fragment) = split_at_delimiter(url, '#');
    let (path, query) = split_at_delimiter(before_fragment, '?');

    let mut redacted = path.to_owned();
    for (delimiter, pairs) in [('?', query), ('#', fragment)] {
        if let Some(pairs) = pairs {
            redacted.push(delimiter);
            redacted.push_str(&String::from_utf8_lossy(&redact_form(pairs.as_bytes())));
        }
    }
    redacted
}

fn split_at_delimiter(text: &str, delimiter: char) -> (&str, Option<&str>) {
    match text.split_once(delimiter) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// Redacts `name=value` pairs that are joined by `&`. The other pairs keep their spelling.
fn redact_form(form: &[u8]) -> Vec<u8> {
    let pairs: Vec<_> = form.split(|byte| *byte == b'&').map(redact_pair).collect();
    pairs.join(&b'&')
}

/// A value may be a URL with a query of its own, as in `next=/page?token=x`, so a name is also looked
/// for after each `?`.
fn redact_pair(pair: &[u8]) -> Vec<u8> {
    let mut piece_start = 0;
    for piece in pair.split_inclusive(|byte| *byte == b'?') {
        if let Some(name_length) = piece.iter().position(|byte| *byte == b'=')
            && is_encoded_credential(&piece[..name_length])
        {
            let value_start = piece_start + name_length + 1;
            return [&pair[..value_start], REDACTED.as_bytes()].concat();
        }
        piece_start += piece.len();
    }
    pair.to_vec()
}

fn is_encoded_credential(encoded_name: &[u8]) -> bool {
    form_urlencoded::parse(encoded_name).any(|(name, _)| is_credential(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted_body(media_type: &str, body: &str) -> (String, bool) {
        let headers = vec![Header { name: "content-type".into(), value: media_type.into() }];
        let mut recorded = Content { headers, body: body.into(), partial: false };
        redact_content(&mut recorded);
        (String::from_utf8(recorded.body).unwrap(), recorded.partial)
    }

    #[test]
    fn an_asynchronous_calls_ticket_is_not_recorded() {
        let headers =
            vec![Header { name: "location".into(), value: "/_fissile/invocations/01/ticket".into() }];
        let response = Some(Content { headers, ..Default::default() });
        let recorded = redact_exchange(Exchange { response, ..Default::default() }).response.unwrap();
        assert_eq!(recorded.headers[0].value, b"/_fissile/invocations/01/REDACTED");
    }

    #[test]
    fn knows_credentials_by_name() {
        for name in [
            "Authorization",
            "set-cookie",
            "X-Api-Key",
            "apiKey",
            "masterKey",
            "basicAuth",
            "access_token",
            "x-auth",
            "user[pass]",
        ] {
            assert!(is_credential(name), "{name}");
        }
        for name in ["author", "keyword", "monkey", "content-type", "design", "passenger"] {
            assert!(!is_credential(name), "{name}");
        }
    }

    #[test]
    fn redacts_queries_forms_and_json_and_leaves_the_rest_as_written() {
        assert_eq!(
            redact_url("/a=token?q=a%20b&to%6Ben=x&flag#id_token=y"),
            "/a=token?q=a%20b&to%6Ben=REDACTED&flag#id_token=REDACTED"
        );
        assert_eq!(redact_url("/?pwd=a?b&next=/c?token=d"), "/?pwd=REDACTED&next=/c?token=REDACTED");
        let form = "application/x-www-form-urlencoded";
        assert_eq!(redacted_body(form, "user=a+b&password=x").0, "user=a+b&password=REDACTED");
        assert_eq!(
            redacted_body(form, "\u{feff}[{\"a\": {\"secret\": [1]}}]").0,
            r#"[{"a":{"secret":"REDACTED"}}]"#
        );
        assert_eq!(redacted_body("application/json", r#"{ "n": 1.10 }"#), (r#"{ "n": 1.10 }"#.into(), false));
        assert_eq!(redacted_body("text/plain", "[INFO] hi"), ("[INFO] hi".into(), false));
        assert_eq!(redacted_body("application/json", r#"{"password": "cut sh"#), (String::new(), true));
        assert_eq!(redacted_body("multipart/form-data; boundary=x", "--x"), (String::new(), true));
    }
}
