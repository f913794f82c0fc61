//! Reads files and HTTP replies, each up to a limit, and the process's variables.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};

pub(crate) const MIB: u64 = 1 << 20;
const STDIN_PATH: &str = "/dev/stdin";

/// A variable of the process that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// For a flag that takes `-` for standard input.
pub(crate) fn file_or_stdin(path: &Path) -> &Path {
    if path == "-" { Path::new(STDIN_PATH) } else { path }
}

/// The content of a file or a pipe. Fails without reading on if there is more than `limit`.
pub(crate) fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let cant_read = || format!("can't read {}", path.display());
    // Standard input can't be opened again if it is a socket, as it is under Node.js.
    let file: Box<dyn Read> = if path == STDIN_PATH {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path).with_context(cant_read)?)
    };

    let mut bytes = Vec::new();
    let size = file.take(limit + 1).read_to_end(&mut bytes).with_context(cant_read)?;
    ensure!(size as u64 <= limit, "{}: larger than the limit of {} MiB", path.display(), limit / MIB);
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 with a byte order mark as PowerShell writes it. Every line end becomes `\n`.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    let bytes = read_bytes(path, limit)?;
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed {
        ensure!(encoding == UTF_8, "{}: not valid UTF-16; save it as UTF-8", path.display());
        let valid_part = &bytes[..Encoding::utf8_valid_up_to(&bytes)];
        let line = valid_part.split(|byte| *byte == b'\n').count();
        bail!("{}:{line}: not UTF-8; save it as UTF-8", path.display());
    }
    Ok(normalized(&text))
}

/// As [`read_text`], for a file in which only the ASCII matters. Malformed bytes are replaced.
pub(crate) fn read_text_lossy(path: &Path, limit: u64) -> Result<String> {
    let bytes = read_bytes(path, limit)?;
    Ok(normalized(&UTF_8.decode(&bytes).0))
}

fn normalized(text: &str) -> String {
    // A file that `iconv` has converted keeps its old byte order mark behind the new one.
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// For a file that was found in a folder and not named by the user: reading a pipe or a terminal
/// could wait for ever.
pub(crate) fn require_regular_file(path: &Path) -> Result<()> {
    let metadata = path.metadata().with_context(|| format!("can't read {}", path.display()))?;
    ensure!(metadata.is_file(), "{}: not a regular file", path.display());
    Ok(())
}

/// The body of a reply. Fails without reading on if there is more than `limit`.
pub(crate) async fn read_body(mut response: reqwest::Response, limit: u64) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        let size = body.len() + chunk.len();
        ensure!(size as u64 <= limit, "the reply is larger than the limit of {} MiB", limit / MIB);
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(file.path(), bytes)?;
        read_text(file.path(), MIB)
    }

    #[test]
    fn every_way_to_save_a_text_gives_the_same_text() {
        for saved in ["\u{feff}é: 😀\r\nb\rc\n", "\u{feff}\u{feff}é: 😀\nb\nc\n"] {
            let little_endian: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big_endian: Vec<_> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [saved.as_bytes(), &little_endian, &big_endian] {
                assert_eq!(decoded(bytes).unwrap(), "é: 😀\nb\nc\n");
            }
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        let error = |bytes| decoded(bytes).unwrap_err().to_string();
        assert!(error(b"a\ncaf\xe9\nb").ends_with(":2: not UTF-8; save it as UTF-8"));
        assert!(error(b"\xff\xfe\x00\xd8a\x00").ends_with(": not valid UTF-16; save it as UTF-8"));
    }
}
