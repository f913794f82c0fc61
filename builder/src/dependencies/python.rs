//! The files from which the Python builder installs.

use std::collections::BTreeMap;
use std::path::Path;

use super::InstallPlan;
use super::source_files::{SourceFiles, text};

const REQUIREMENTS: &str = "requirements.txt";
const PYPROJECT: &str = "pyproject.toml";
const LOCK_FILES: [&str; 4] = ["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"];
/// The options with which one requirements file includes another.
const INCLUDE_OPTIONS: [&str; 4] = ["--requirement", "--constraint", "-r", "-c"];
const MAX_INCLUDED_FILES: usize = 64;

pub(super) fn plan(files: &SourceFiles) -> Option<InstallPlan> {
    let (listed_in, manifests) = if files.has(REQUIREMENTS) {
        (REQUIREMENTS, requirements_files(files)?)
    } else {
        (PYPROJECT, project_files(files)?)
    };
    Some(InstallPlan {
        folder: files.folder.clone(),
        listed_in,
        manifests,
        arguments: &[],
        needs_build: false,
    })
}

/// requirements.txt, and the files that it includes.
fn requirements_files(files: &SourceFiles) -> Option<BTreeMap<String, Vec<u8>>> {
    let mut manifests = BTreeMap::new();
    let mut unread = vec![REQUIREMENTS.to_owned()];
    while let Some(path) = unread.pop() {
        let content = files.read(&path)?;
        for line in text(&content).split(['\n', '\r']).map(without_comment) {
            if let Some(included) = included_file(line) {
                // pip looks for it beside the file that names it.
                let included = Path::new(&path).with_file_name(included.trim_start_matches("./"));
                unread.push(included.to_str()?.to_owned());
            } else if may_name_local_file(line, files) {
                return None;
            }
        }

        // A file that comes up twice may be part of a loop.
        if manifests.insert(path, content).is_some() || manifests.len() > MAX_INCLUDED_FILES {
            return None;
        }
    }
    Some(manifests)
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |(at, _): &(usize, &str)| *at == 0 || line[..*at].ends_with(char::is_whitespace);
    let end = line.match_indices('#').find(starts_comment).map_or(line.len(), |(at, _)| at);
    line[..end].trim()
}

fn included_file(line: &str) -> Option<&str> {
    let rest = INCLUDE_OPTIONS.iter().find_map(|option| line.strip_prefix(option))?;
    Some(rest.trim_start_matches(['=', ' ', '\t']))
}

/// Such as `.`, `-e ./library`, `wheels/a.whl[extra]` or `--find-links=wheels`.
fn may_name_local_file(line: &str, files: &SourceFiles) -> bool {
    let has_path_option = ["-e", "-f"].iter().any(|option| line.starts_with(option));
    // A variable may stand for a path, unless it is part of a URL.
    let has_variable = line.contains("${") && !line.contains("://");
    if has_path_option || has_variable || line.contains("file:") {
        return true;
    }

    let mut words = line.split([' ', '\t', '=', '[', ';', '"', '\'']);
    let is_path = |word: &str| word.contains('/') && !word.contains("://");
    words.any(|word| is_path(word) || files.has(word))
}

fn project_files(files: &SourceFiles) -> Option<BTreeMap<String, Vec<u8>>> {
    let project = files.read(PYPROJECT)?;
    if text(&project).contains("file:") {
        return None;
    }

    let mut manifests = BTreeMap::from([(PYPROJECT.to_owned(), project)]);
    for lock_file in LOCK_FILES.into_iter().filter(|name| files.has(name)) {
        manifests.insert(lock_file.to_owned(), files.read(lock_file)?);
    }
    Some(manifests)
}
