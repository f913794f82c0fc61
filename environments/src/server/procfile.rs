//! Reads the `web:` line of a Procfile.

use std::path::Path;
use std::{fs, io};

use crate::native::package::BYTE_ORDER_MARK;

#[derive(Debug, thiserror::Error)]
pub(super) enum ProcfileError {
    #[error("the Procfile can't be read: {0}")]
    Read(io::Error),
    #[error("the Procfile has more than one `web:` line")]
    TwoCommands,
    #[error("the Procfile's `web:` line has no command")]
    EmptyCommand,
}

/// `None` if the folder has no Procfile, or its Procfile has no `web:` line.
pub(super) fn web_command(folder: &Path) -> Result<Option<String>, ProcfileError> {
    match fs::read(folder.join("Procfile")) {
        Ok(content) => parse(&decode(&content)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(ProcfileError::Read(error)),
    }
}

/// Windows PowerShell's `echo … > Procfile` writes UTF-16.
fn decode(content: &[u8]) -> String {
    let from_utf16 = |bytes: &[u8], unit_of: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit_of([pair[0], pair[1]])).collect();
        String::from_utf16_lossy(&units)
    };
    match content {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content)).into_owned(),
    }
}

fn parse(text: &str) -> Result<Option<String>, ProcfileError> {
    let processes = text.split(['\n', '\r']).filter_map(|line| line.split_once(':'));
    let web_processes = processes.filter(|(name, _)| name.trim().eq_ignore_ascii_case("web"));
    let commands: Vec<_> = web_processes.map(|(_, command)| command.trim()).collect();
    match commands[..] {
        [] => Ok(None),
        [""] => Err(ProcfileError::EmptyCommand),
        [command] => Ok(Some(command.to_owned())),
        _ => Err(ProcfileError::TwoCommands),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_web_line_is_found_however_the_file_was_saved() {
        let plain = "# web: old\nworker: jobs\nweb: serve -b 0.0.0.0:$PORT caf\u{e9} \n";
        let marked = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        for content in [
            plain.into(),
            plain.trim_end().into(),
            plain.replace('\n', "\r").into_bytes(),
            "\u{feff}web :\tserve -b 0.0.0.0:$PORT caf\u{e9}\r\n".into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            let command = parse(&decode(&content)).unwrap();
            assert_eq!(command.as_deref(), Some("serve -b 0.0.0.0:$PORT caf\u{e9}"), "{content:?}");
        }
    }

    #[test]
    fn an_unclear_file_is_refused() {
        assert!(matches!(parse("web: a\nweb: b"), Err(ProcfileError::TwoCommands)));
        assert!(matches!(parse("web:\n  a"), Err(ProcfileError::EmptyCommand)));
        assert!(matches!(parse("webpack: a"), Ok(None)));
    }
}
