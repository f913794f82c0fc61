//! Decides which of a project's files stay out of its archive.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use crate::input::{self, MIB};

/// The files of rules that a folder may have. A later one overrules an earlier one.
const RULE_FILES: [&str; 2] = [".gitignore", ".fissileignore"];
const MAX_RULE_FILE_BYTES: u64 = MIB;

/// What version control, package managers and editors leave in a project.
const TOOL_PATTERNS: &str = "\
    .git .hg .svn .jj .DS_Store ._* node_modules __pycache__ *.pyc .mypy_cache .pytest_cache .ruff_cache \
    .tox .direnv .idea .vscode *~ .*.sw? 4913 .#* [#]*# *.kate-swp *.crswap .goutputstream-* *___jb_*___";

/// A folder that holds one of these is a virtual environment, a spec directory or a `FISSILE_HOME`.
const TOOL_FOLDER_MARKERS: [&str; 4] =
    ["pyvenv.cfg", "conda-meta", "fission-deployment-config.yaml", "store.redb"];

static TOOL_RULES: LazyLock<Gitignore> = LazyLock::new(|| {
    parse(Path::new("."), TOOL_PATTERNS.split_whitespace()).expect("the patterns are valid")
});

/// Whether this stays out whatever the project's rules say.
pub(super) fn belongs_to_tool(path: &Path, is_folder: bool) -> bool {
    let name = path.file_name().unwrap_or_default();
    if TOOL_RULES.matched(name, is_folder).is_ignore() {
        return true;
    }
    is_folder && TOOL_FOLDER_MARKERS.iter().any(|marker| path.join(marker).exists())
}

/// The folders above `root` whose rules apply to it, the outermost first. They end at the top of its Git
/// repository, and below the home folder, where a repository of dot files usually ignores everything.
pub(super) fn ruling_parents(root: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let mut parents = Vec::new();
    let mut folder = root;
    while !folder.join(".git").exists()
        && let Some(parent) = folder.parent()
        && Some(parent) != home
    {
        parents.push(parent.to_owned());
        folder = parent;
    }
    parents.reverse();
    parents
}

/// The files of rules that exist for a folder. The top of a repository has Git's `info/exclude` first.
pub(super) fn rule_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![common_git_folder(folder)?.join("info/exclude")];
    files.extend(RULE_FILES.map(|name| folder.join(name)));
    files.retain(|path| path.is_file());
    Ok(files)
}

/// Where Git keeps what all worktrees share, if `folder` is the top of one.
fn common_git_folder(folder: &Path) -> Result<PathBuf> {
    let mut git_folder = folder.join(".git");
    // In a submodule or a linked worktree, `.git` is a file that names the folder.
    if git_folder.is_file() {
        git_folder = folder.join(read_path(&git_folder, "gitdir: ")?);
    }
    // A linked worktree's folder names the main one in turn.
    let pointer = git_folder.join("commondir");
    if pointer.is_file() {
        git_folder.push(read_path(&pointer, "")?);
    }
    Ok(git_folder)
}

/// Reads a file in which Git has written one path, after `label`.
fn read_path(file: &Path, label: &str) -> Result<PathBuf> {
    let content = input::read_bytes(file, MAX_RULE_FILE_BYTES)?;
    let path = content.strip_prefix(label.as_bytes()).unwrap_or(&content);
    Ok(OsStr::from_bytes(path.trim_ascii_end()).into())
}

/// Reads one of a folder's [`rule_files`]. The `ignore` crate's own reader stops at the first line that
/// is not UTF-8, which would upload what the later lines keep private.
pub(super) fn read(folder: &Path, file: &Path) -> Result<Gitignore> {
    let text = input::read_text_lossy(file, MAX_RULE_FILE_BYTES)?;
    parse(folder, text.lines()).with_context(|| file.display().to_string())
}

fn parse<'a>(folder: &Path, lines: impl Iterator<Item = &'a str>) -> Result<Gitignore> {
    let mut rules = GitignoreBuilder::new(folder);
    for line in lines {
        // To Git, a malformed pattern matches nothing.
        let _ = rules.add_line(None, &git_pattern(line));
    }
    Ok(rules.build()?)
}

/// A line of a `.gitignore`, for a [`GitignoreBuilder`]. That takes `{a,b}` for a choice. To Git a brace
/// is plain text, escaped or not, so each one gets exactly one backslash.
pub(crate) fn git_pattern(line: &str) -> String {
    let unescaped = line.replace(r"\{", "{").replace(r"\}", "}");
    unescaped.replace('{', r"\{").replace('}', r"\}")
}

/// `rules` has the innermost last, and the innermost that speaks of the path decides.
pub(super) fn is_ignored(rules: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let mut matches = rules.iter().rev().map(|rules| rules.matched(path, is_folder));
    matches!(matches.find(|found| !found.is_none()), Some(Match::Ignore(_)))
}
