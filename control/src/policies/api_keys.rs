//! Reads the API keys in a secret. Only their digests leave this file.

use std::collections::HashMap;

use fissile_protocol::feed::{ApiKey, ApiKeys};
use fissile_resources::Secret;
use sha2::{Digest, Sha256};

/// They all travel in one message of the feed.
const MAX_KEYS: usize = 10_000;
/// A shorter key could be guessed, or found from its digest.
const ADVISED_KEY_BYTES: usize = 16;
const MAX_NAMES_IN_WARNING: usize = 5;

/// The keys, and what is wrong with any of the entries. One bad entry doesn't lock the other callers out.
pub(super) fn read(secret: &Secret) -> Result<(ApiKeys, Vec<String>), String> {
    let entries: Vec<_> =
        secret.data.iter().flatten().map(|(name, value)| (name, key_in(&value.0))).collect();
    if entries.len() > MAX_KEYS {
        return Err(format!("the secret may have at most {MAX_KEYS} keys, and has {}", entries.len()));
    }
    let mut holders: HashMap<&str, usize> = HashMap::new();
    for key in entries.iter().filter_map(|(_, key)| *key) {
        *holders.entry(key).or_default() += 1;
    }

    let mut keys = Vec::new();
    let mut unusable = Vec::new();
    let mut shared = Vec::new();
    let mut short = Vec::new();
    for (name, key) in entries {
        match key {
            None => unusable.push(name.as_str()),
            Some(key) if holders[key] > 1 => shared.push(name.as_str()),
            Some(key) => {
                if key.len() < ADVISED_KEY_BYTES {
                    short.push(name.as_str());
                }
                keys.push(ApiKey { name: name.clone(), sha256: Sha256::digest(key).to_vec() });
            }
        }
    }

    let warnings = [
        warning("not taken, since each is empty or is not one line of ASCII", &unusable),
        warning("not taken, since each is the same as another's", &shared),
        warning(&format!("easy to guess, with fewer than {ADVISED_KEY_BYTES} characters"), &short),
    ];
    Ok((ApiKeys { keys }, warnings.into_iter().flatten().collect()))
}

/// Secrets are made from files, which come with a last line break and even a byte order mark.
fn key_in(value: &[u8]) -> Option<&str> {
    let key = str::from_utf8(value).ok()?.trim_start_matches('\u{feff}').trim();
    let fits_header = key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    (fits_header && !key.is_empty()).then_some(key)
}

fn warning(trouble: &str, names: &[&str]) -> Option<String> {
    if names.is_empty() {
        return None;
    }
    let mut listed = names[..names.len().min(MAX_NAMES_IN_WARNING)].join(", ");
    if names.len() > MAX_NAMES_IN_WARNING {
        listed += &format!(" and {} more", names.len() - MAX_NAMES_IN_WARNING);
    }
    Some(format!("the keys of {listed} are {trouble}"))
}

#[cfg(test)]
mod tests {
    use fissile_resources::ByteString;

    use super::*;

    #[test]
    fn keys_are_read_as_files_are_saved_and_doubtful_ones_are_named() {
        let entries: [(&str, &[u8]); 6] = [
            ("edited", b"\xef\xbb\xbf0123456789abcdef\r\n"),
            ("empty", b"\n"),
            ("short", b"abc"),
            ("twin-1", b"the same long key"),
            ("twin-2", b"the same long key\n"),
            ("utf-16", b"\xff\xfea\0b\0"),
        ];
        let data = entries.map(|(name, key)| (name.to_owned(), ByteString(key.into())));
        let (read, warnings) = read(&Secret { data: Some(data.into()), ..Secret::default() }).unwrap();

        assert_eq!(read.keys.iter().map(|key| &key.name).collect::<Vec<_>>(), ["edited", "short"]);
        assert_eq!(read.keys[0].sha256[..], Sha256::digest("0123456789abcdef")[..]);
        for (warning, names) in warnings.iter().zip(["empty, utf-16", "twin-1, twin-2", "short"]) {
            assert!(warning.starts_with(&format!("the keys of {names} are")), "{warning}");
        }
        assert_eq!(warnings.len(), 3);
    }
}
