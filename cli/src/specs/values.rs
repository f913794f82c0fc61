//! The values of variables: from `--set`, from values files, and from a DeploymentConfig's defaults.
//!
//! Any value may be a secret, so no message here holds one.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{
    template::{self, NAME_RULE},
    yaml::{self, Content, Node, RepeatedKey},
};
use crate::input;

#[derive(clap::Args, Default)]
pub(super) struct ValueFlags {
    /// A YAML file of values for $(var.NAME). May be repeated, and a later file wins
    #[arg(long = "values", value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// A value for $(var.NAME), which wins over the files. May be repeated
    // clap would print a malformed one, so these are parsed later.
    #[arg(long = "set", value_name = "NAME=VALUE")]
    assignments: Vec<String>,
}

/// By the variable's name.
pub(super) type Values = BTreeMap<String, GivenValue>;

pub(super) struct GivenValue {
    /// As it was typed. The field that uses it decides its type.
    pub(super) text: String,
    /// `file:line` or `--set`.
    pub(super) origin: String,
}

impl ValueFlags {
    pub(super) fn read(&self) -> Result<Values> {
        let mut values = Values::new();
        for file in &self.files {
            values.extend(read_file(file)?);
        }
        for assignment in &self.assignments {
            let Some((name, text)) = assignment.split_once('=') else {
                bail!("--set takes NAME=VALUE, and one has no `=`");
            };
            ensure!(template::is_name(name), "--set takes NAME=VALUE, where NAME is {NAME_RULE}");
            values.insert(name.into(), GivenValue { text: text.into(), origin: "--set".into() });
        }
        Ok(values)
    }
}

/// Whether `file` is one of `files`, however their paths are spelt.
pub(super) fn is_one_of(file: &Path, files: &[PathBuf]) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|stat| (stat.dev(), stat.ino()));
    files.iter().filter_map(|other| identity(other)).any(|other| Some(other) == identity(file))
}

fn read_file(file: &Path) -> Result<Values> {
    let source = input::read_text(file, yaml::MAX_FILE_BYTES)?;
    let mut reader = MapReader { file, source: &source, skips_nulls: false, values: Values::new() };
    for document in &yaml::parse(file, &source)? {
        if let Some(RepeatedKey { key, first_line, second_line }) = yaml::repeated_key(document) {
            bail!("{}:{second_line}: {key:?} is given twice, here and on line {first_line}", file.display());
        }
        reader.read(document)?;
    }
    Ok(reader.values)
}

/// Reads a DeploymentConfig's `variables`. A name without a value has no default.
pub(super) fn read_defaults(node: &Node, file: &Path, source: &str) -> Result<Values> {
    let mut reader = MapReader { file, source, skips_nulls: true, values: Values::new() };
    reader.read(node)?;
    Ok(reader.values)
}

/// Reads maps of names to values. The keys of nested maps are joined with dots.
struct MapReader<'a> {
    file: &'a Path,
    /// The text of the whole file.
    source: &'a str,
    skips_nulls: bool,
    values: Values,
}

impl MapReader<'_> {
    fn read(&mut self, node: &Node) -> Result<()> {
        match &node.value {
            Content::Scalar(Value::Null) => Ok(()),
            Content::Map(_) => self.add("", node, node.referenced.line()),
            _ => bail!("{}: expected lines of the form `NAME: VALUE`", self.location(node.referenced.line())),
        }
    }

    fn add(&mut self, name: &str, node: &Node, line: u64) -> Result<()> {
        let origin = self.location(line);
        let text = match &node.value {
            Content::Map(entries) => {
                for (key, value) in entries {
                    let line = key.referenced.line();
                    let separator = if name.is_empty() { "" } else { "." };
                    let name = format!("{name}{separator}{}", key.value);
                    ensure!(template::is_name(&name), "{}: a name must be {NAME_RULE}", self.location(line));
                    self.add(&name, value, line)?;
                }
                return Ok(());
            }
            Content::List(_) => bail!("{origin}: {name:?} is a list; put it in quotes if it is text"),
            Content::Scalar(Value::Null) if self.skips_nulls => return Ok(()),
            // This is also what YAML makes of a password that starts with `#` or `&`.
            Content::Scalar(Value::Null) => {
                bail!("{origin}: {name:?} has no value; put its value in quotes, or \"\" for an empty one")
            }
            Content::Scalar(Value::String(text)) => text.clone(),
            Content::Scalar(other) => {
                yaml::spelling(node, self.source).map_or_else(|| other.to_string(), str::to_owned)
            }
        };

        if let Some(earlier) = self.values.get(name) {
            bail!("{origin}: {name:?} is given twice, here and at {}", earlier.origin);
        }
        self.values.insert(name.into(), GivenValue { text, origin });
        Ok(())
    }

    fn location(&self, line: u64) -> String {
        format!("{}:{line}", self.file.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[&str], assignments: &[&str]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let mut flags = ValueFlags::default();
        for (index, text) in files.iter().enumerate() {
            let path = folder.path().join(format!("{index}.yaml"));
            std::fs::write(&path, text)?;
            flags.files.push(path);
        }
        flags.assignments = assignments.iter().map(|text| text.to_string()).collect();
        let pairs: Vec<_> =
            flags.read()?.iter().map(|(name, value)| format!("{name}={}", value.text)).collect();
        Ok(pairs.join(" "))
    }

    #[test]
    fn values_stay_as_they_were_typed() {
        let file = "a: 010\nb: 1.10 # c\nc: no\nd: {e: 0x1F, f: ''}\ng: &x 1e3\nh: *x\ni: 123456789012345678901234\n";
        let expected = "a=010 b=1.10 c=no d.e=0x1F d.f= g=1e3 h=1e3 i=123456789012345678901234";
        assert_eq!(read(&[file], &[]).unwrap(), expected);
    }

    #[test]
    fn later_values_win_and_flags_win_over_files() {
        let files = ["a: 1\nb: 1\nc: 1", "", "---\nb: 2\nc: 2\n---\n"];
        assert_eq!(read(&files, &["c=3", "c=x=y,z", "d="]).unwrap(), "a=1 b=2 c=x=y,z d=");
    }

    #[test]
    fn errors_name_the_place_and_not_the_value() {
        for (file, expected) in [
            ("PASSWORD=hunter2", "0.yaml:1: expected lines of the form"),
            ("a: 1\nb: #hunter2", "0.yaml:2: \"b\" has no value"),
            ("a: [hunter2]", "0.yaml:1: \"a\" is a list"),
            ("a: hunter2\na: 2", "0.yaml:2: \"a\" is given twice"),
            ("a.b: hunter2\na: {b: 2}", "0.yaml:2: \"a.b\" is given twice"),
            ("a hunter2: 1", "0.yaml:1: a name must be"),
            ("a: \"hunter2", "not valid YAML"),
        ] {
            let error = read(&[file], &[]).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
        for assignment in ["hunter2", "=hunter2", "a hunter2=1"] {
            let error = read(&[], &[assignment]).unwrap_err().to_string();
            assert!(error.contains("NAME=VALUE") && !error.contains("hunter2"), "{error}");
        }
    }
}
