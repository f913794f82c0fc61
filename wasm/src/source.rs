//! Finds a function's module in its package, and tells WebAssembly from other files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};

const MAX_BYTES: u64 = 256 << 20;
const NAMES_SHOWN: usize = 20;
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("the package can't be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("the package has no module {wanted:?}; it holds {found}")]
    NoSuchEntry { wanted: String, found: String },
    #[error("the package has no .wasm or .wat file at its top; it holds {0}")]
    Empty(String),
    #[error("the package has several modules, {0}; choose one with --entrypoint")]
    Ambiguous(String),
    #[error("the module is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the file is not WebAssembly: {0}")]
    Foreign(String),
}

/// A module's bytes, in the binary or the text format.
pub struct Source {
    pub bytes: Vec<u8>,
    pub checksum: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, SourceError> {
        let file = File::open(path)?;
        if file.metadata()?.len() > MAX_BYTES {
            return Err(SourceError::TooLarge);
        }
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        check_format(&bytes).map_err(SourceError::Foreign)?;
        Ok(Self { checksum: hex::encode(Sha256::digest(&bytes)), bytes })
    }
}

fn check_format(bytes: &[u8]) -> Result<(), String> {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii_start();
    Err(match (bytes, text) {
        ([0, b'a', b's', b'm', ..], _) | (_, [b'(' | b';', ..]) => return Ok(()),
        (_, []) => "it is empty".into(),
        ([0x7f, b'E', b'L', b'F', ..] | [0xcf, 0xfa, 0xed, 0xfe, ..] | [b'M', b'Z', ..], _) => {
            "it is native code, which is never loaded, even if wasmtime compiled it. Deploy the .wasm file"
                .into()
        }
        ([b'P', b'K', 3, 4, ..], _) => {
            "it is a zip, which the environment's keeparchive leaves packed".into()
        }
        ([0xff, 0xfe, ..] | [0xfe, 0xff, ..], _) => "it is UTF-16 text. Save the text format as UTF-8".into(),
        _ => format!("it starts with \"{}\"", bytes[..bytes.len().min(24)].escape_ascii()),
    })
}

/// The package itself if it is a file; in a folder, the file that the entry point names, or the only module.
pub fn locate(package: &Path, entry_point: &str) -> Result<PathBuf, SourceError> {
    if !package.metadata()?.is_dir() {
        return Ok(package.to_owned());
    }
    let mut names: Vec<_> =
        package.read_dir()?.flatten().map(|entry| PathBuf::from(entry.file_name())).collect();
    names.retain(|name| !name.to_string_lossy().starts_with('.'));
    names.sort();
    if !entry_point.is_empty() {
        let inside = Path::new(entry_point)
            .components()
            .all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        let candidates = ["", ".wasm", ".wat"].map(|suffix| package.join(format!("{entry_point}{suffix}")));
        let module = candidates.into_iter().find(|path| inside && path.is_file());
        return module
            .ok_or_else(|| SourceError::NoSuchEntry { wanted: entry_point.into(), found: list(&names) });
    }
    for extension in ["wasm", "wat"] {
        let is_module =
            |name: &&PathBuf| name.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension));
        match &names.iter().filter(is_module).cloned().collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(package.join(only)),
            several => return Err(SourceError::Ambiguous(list(several))),
        }
    }
    Err(SourceError::Empty(list(&names)))
}

fn list(names: &[PathBuf]) -> String {
    format!("{:?}", &names[..names.len().min(NAMES_SHOWN)])
}
