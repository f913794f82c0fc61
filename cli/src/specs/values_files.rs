//! Recognizes values files among the files of an archive. Values may be secret, and whoever can read a
//! package can read its files.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    values::is_one_of,
    yaml::{self, Content},
};
use crate::input;

/// A larger file is not read to see whether it holds values.
const MAX_INSPECTED_BYTES: u64 = 256 << 10;

/// The values files of one spec directory.
pub(super) struct ValuesFiles<'a> {
    /// Those that `--values` names.
    given: &'a [PathBuf],
    /// The keys that one may have at its top: `db.host` is written as that, or under `db`.
    keys: HashSet<&'a str>,
}

impl<'a> ValuesFiles<'a> {
    pub(super) fn new(given: &'a [PathBuf], variables: impl Iterator<Item = &'a String>) -> Self {
        let mut keys = HashSet::new();
        for name in variables {
            keys.insert(name.as_str());
            keys.extend(name.match_indices('.').map(|(end, _)| &name[..end]));
        }
        Self { given, keys }
    }

    /// Whether the file was given, or looks like the one of another stage. Specs without variables have none.
    pub(super) fn contains(&self, file: &Path) -> bool {
        !self.keys.is_empty() && (is_one_of(file, self.given) || self.sets_only_variables(file))
    }

    fn sets_only_variables(&self, file: &Path) -> bool {
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        if extension != "yaml" && extension != "yml" {
            return false;
        }
        let text = input::read_text(file, MAX_INSPECTED_BYTES);
        let Ok(documents) = text.and_then(|text| yaml::parse(file, &text)) else { return false };

        let mut keys = Vec::new();
        for document in &documents {
            match &document.value {
                Content::Map(entries) => keys.extend(entries.iter().map(|(key, _)| key.value.as_str())),
                Content::Scalar(Value::Null) => {}
                _ => return false,
            }
        }
        !keys.is_empty() && keys.iter().all(|key| self.keys.contains(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_values_file_is_small_yaml_that_has_only_variables_as_keys() {
        let folder = tempfile::tempdir().unwrap();
        let variables = ["stage".to_owned(), "db.password".to_owned()];
        let values_files = ValuesFiles::new(&[], variables.iter());
        let large = format!("stage: {}", "x".repeat(MAX_INSPECTED_BYTES as usize));
        for (name, text, expected) in [
            ("a.yaml", "stage: prod\ndb: {password: x}", true),
            ("a.YML", "\u{feff}# Production\r\n---\r\ndb.password: x\r\n---\r\n", true),
            ("a.yaml", "stage: prod\nport: 80", false),
            ("a.yaml", "stage: prod\n---\n- item", false),
            ("a.yaml", "{}", false),
            ("a.yaml", "stage: \"", false),
            ("a.yaml", &large, false),
            ("a.txt", "stage: prod", false),
        ] {
            let file = folder.path().join(name);
            std::fs::write(&file, text).unwrap();
            assert_eq!(values_files.contains(&file), expected, "{name}: {text:.40}");
        }
    }
}
