//! Finds the YAML files of a spec directory, and reads them within limits.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{
    checks,
    contents::Specs,
    document::Document,
    file,
    findings::Findings,
    kinds::DEPLOYMENT_CONFIG,
    object::Placement,
    upload::project_root,
    values::{self, ValueFlags},
    variables::{Survey, Variables},
};
use crate::{
    input::{self, MIB},
    project::git_pattern,
};

const DEFAULT_IGNORE_FILE: &str = ".specignore";
const MAX_IGNORE_FILE_BYTES: u64 = MIB;
/// The files and folders under a spec directory, whose links may lead anywhere.
const MAX_ENTRIES: usize = 250_000;
/// What all of its documents hold together. Each file has limits of its own.
const MAX_FIELDS: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct SpecDirectory {
    /// The spec directory
    #[arg(long = "specdir", value_name = "DIR", default_value = "specs")]
    path: PathBuf,
    /// The file in it that lists what to skip, like a .gitignore
    #[arg(long = "specignore", value_name = "FILE", default_value = DEFAULT_IGNORE_FILE)]
    ignore_file: PathBuf,
    #[command(flatten)]
    values: ValueFlags,
}

/// The documents of a directory, with the values that their variables were given.
struct ExpandedDocuments {
    documents: Vec<Document>,
    values: BTreeMap<String, String>,
}

impl SpecDirectory {
    pub(super) fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), ignore_file: DEFAULT_IGNORE_FILE.into(), values: ValueFlags::default() }
    }

    pub(super) fn project_root(&self) -> PathBuf {
        project_root(&self.path)
    }

    pub(super) fn values_files(&self) -> &[PathBuf] {
        &self.values.files
    }

    /// Reads and checks the YAML, but not the files that it includes.
    pub(crate) fn read(&self, placement: &Placement, findings: &mut Findings) -> Result<Specs> {
        let ExpandedDocuments { documents, values } = self.expanded_documents(findings)?;
        let mut specs = Specs::from_documents(documents, self.project_root(), placement, findings);
        specs.values = values;
        specs.given_values_files = self.values.files.clone();
        if findings.has_errors() {
            return Ok(specs);
        }

        if specs.uid.is_empty() {
            let directory = self.path.display();
            findings.errors.push(format!("{directory}: no {DEPLOYMENT_CONFIG}; run `fissile spec init`"));
        }
        checks::check_consistency(&specs, findings);
        Ok(specs)
    }

    /// Reads specs that are not about to be applied, so their warnings and source files don't matter.
    pub(crate) fn read_without_warnings(&self, placement: &Placement) -> Result<Specs> {
        let mut findings = Findings::default();
        let specs = self.read(placement, &mut findings)?;
        findings.warnings.clear();
        findings.report()?;
        Ok(specs)
    }

    /// `findings` must be empty, since it is cleared if the files are read a second time.
    fn expanded_documents(&self, findings: &mut Findings) -> Result<ExpandedDocuments> {
        let given = self.values.read()?;
        let mut survey = Survey::default();
        let as_written = self.documents(&mut Variables::Survey(&mut survey), findings)?;
        if !survey.uses_variables() {
            if !findings.has_errors() {
                survey.report_unused(&given, findings);
            }
            return Ok(ExpandedDocuments { documents: as_written, values: BTreeMap::new() });
        }

        drop(as_written);
        findings.clear();
        let mut substitution = survey.into_substitution(given)?;
        let documents = self.documents(&mut Variables::Substitute(&mut substitution), findings)?;
        // This also helps after an error, since an unused value is often an undefined one, misspelt.
        substitution.report_unused(findings);
        Ok(ExpandedDocuments { documents, values: substitution.into_texts() })
    }

    /// The documents of all its files.
    pub(super) fn documents(
        &self,
        variables: &mut Variables,
        findings: &mut Findings,
    ) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        let mut fields = 0;
        let mut text_bytes = 0;
        for path in self.files()? {
            for document in file::read(&path, variables, findings) {
                fields += document.field_count();
                text_bytes += document.text_bytes;
                ensure!(
                    fields <= MAX_FIELDS && text_bytes <= MAX_TEXT_BYTES,
                    "{}: the specs hold more than the limit of {MAX_FIELDS} fields, or {} MiB of text",
                    document.location(),
                    MAX_TEXT_BYTES >> 20
                );
                documents.push(document);
            }
        }
        Ok(documents)
    }

    /// Every YAML file that is neither ignored nor given as `--values`, sorted by path.
    pub(super) fn files(&self) -> Result<Vec<PathBuf>> {
        let root = &self.path;
        ensure!(
            root.is_dir(),
            "there is no spec directory {root:?}; run `fissile spec init`, or use --specdir"
        );
        let ignore_rules = self.ignore_rules()?;

        let mut files = Vec::new();
        let mut unread_folders = vec![root.clone()];
        let mut seen_folders = HashSet::new();
        let mut entry_count = 0;
        while let Some(folder) = unread_folders.pop() {
            // Links may lead to one folder twice, or in a circle.
            if !seen_folders.insert(folder.canonicalize()?) {
                continue;
            }
            for entry in fs::read_dir(&folder).with_context(|| format!("can't read {folder:?}"))? {
                entry_count += 1;
                ensure!(
                    entry_count <= MAX_ENTRIES,
                    "{root:?} holds more than the limit of {MAX_ENTRIES} entries"
                );

                let path = entry?.path();
                let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
                let is_folder = path.is_dir();
                let relative_path = path.strip_prefix(root).unwrap_or(&path);
                // macOS and Emacs leave such files beside the real ones.
                let is_side_file = name.starts_with("._") || name.starts_with(".#");
                if is_side_file || ignore_rules.matched(relative_path, is_folder).is_ignore() {
                    continue;
                }

                if is_folder {
                    unread_folders.push(path);
                } else if name.ends_with(".yaml") || name.ends_with(".yml") {
                    input::require_regular_file(&path)?;
                    files.push(path);
                }
            }
        }
        files.retain(|file| !values::is_one_of(file, &self.values.files));
        files.sort();
        Ok(files)
    }

    /// The rules of the ignore file, for paths that are relative to the directory.
    fn ignore_rules(&self) -> Result<Gitignore> {
        let path = self.path.join(&self.ignore_file);
        // A file that the user has named must exist, and may be a pipe.
        let is_default = self.ignore_file == Path::new(DEFAULT_IGNORE_FILE);
        if is_default {
            if !path.exists() {
                return Ok(Gitignore::empty());
            }
            input::require_regular_file(&path)?;
        }

        let mut rules = GitignoreBuilder::new(".");
        // A mistyped pattern is an error, so that the file it was meant for is not applied.
        rules.allow_unclosed_class(false);
        // The builder could read the file itself, but without a limit and only as UTF-8.
        for line in input::read_text(&path, MAX_IGNORE_FILE_BYTES)?.lines() {
            let line = line.trim();
            let pattern = git_pattern(line);
            rules.add_line(None, &pattern).with_context(|| format!("{}: {line:?}", path.display()))?;
        }
        rules.build().with_context(|| path.display().to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files_kept_by(rules: &str) -> Result<Vec<String>> {
        let root = tempfile::tempdir()?;
        for name in ["a.yaml", "b.yaml", "old/a.yaml", "sub/a.yaml", "sub/old.yaml"] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, "")?;
        }
        fs::write(root.path().join(DEFAULT_IGNORE_FILE), rules)?;
        let files = SpecDirectory::at(root.path()).files()?;
        Ok(files.iter().map(|file| file.strip_prefix(root.path()).unwrap().display().to_string()).collect())
    }

    #[test]
    fn the_ignore_file_is_read_like_a_gitignore() {
        for (rules, kept) in [
            ("a.yaml", "b.yaml sub/old.yaml"),
            ("/a.yaml\nold*/", "b.yaml sub/a.yaml sub/old.yaml"),
            ("\u{feff}# all\r\n  *.yaml \r\n!sub/a.yaml\r\n", "sub/a.yaml"),
            ("{old,sub}\n\\{a}.yaml\n{", "a.yaml b.yaml old/a.yaml sub/a.yaml sub/old.yaml"),
        ] {
            assert_eq!(files_kept_by(rules).unwrap().join(" "), kept, "{rules:?}");
        }
        assert!(files_kept_by("[a.yaml").unwrap_err().to_string().ends_with(r#".specignore: "[a.yaml""#));
    }
}
