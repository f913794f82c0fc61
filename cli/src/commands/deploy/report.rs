//! The few lines that tell the user what a deploy assumed.

use std::path::{Path, PathBuf};

use fissile_resources::Function;
use fissile_storage::Selection;

use crate::project::{ProjectFiles, Recipe};

const MAX_LISTED_FILES: usize = 6;

/// What was recognized, and how the function runs it.
pub(super) fn assumptions(recipe: &Recipe, function: &Function) -> Vec<String> {
    let spec = &function.spec;
    let mut lines = vec![format!("Found {}", recipe.description)];
    if spec.package.function_name != recipe.entrypoint {
        lines.push(format!("The function keeps its entry point {:?}", spec.package.function_name));
    }
    lines.extend(recipe.notes.iter().cloned());
    if !recipe.build_command.is_empty() {
        lines.push(format!("It is built with `{}`", recipe.build_command));
    }
    let requests = match spec.effective_requests_per_pod() {
        1 => "one request".to_owned(),
        count => format!("{count} requests"),
    };
    lines.push(format!(
        "It runs in environment '{}', with {requests} at a time in an instance",
        spec.environment.name
    ));
    lines
}

/// What stays out of a folder's archive that the application may miss.
pub(super) fn omissions(files: &ProjectFiles, selection: &Selection) -> Vec<String> {
    if files.single_file().is_some() {
        return Vec::new();
    }
    let mut lines = Vec::new();
    let environment_files: Vec<_> = selection.left_out().iter().filter(|path| path.is_file()).collect();
    if !environment_files.is_empty() {
        lines.push(format!(
            "Left out, as it may hold secrets: {}. To pass its variables, use `fissile secret create \
             --from-env-file` and --env-from-secret",
            list(files.root(), &environment_files)
        ));
    }
    let ignored: Vec<_> = files.ignored().iter().filter(|path| !environment_files.contains(path)).collect();
    if !ignored.is_empty() {
        let names = list(files.root(), &ignored);
        lines.push(format!("Left out by ignore rules: {names}. A line `!NAME` in .fissileignore keeps one"));
    }
    lines
}

fn list(root: &Path, paths: &[&PathBuf]) -> String {
    let name = |path: &&PathBuf| path.strip_prefix(root).unwrap_or(path).display().to_string();
    let mut names: Vec<_> = paths.iter().map(name).collect();
    names.sort();
    if names.len() > MAX_LISTED_FILES {
        let more = names.split_off(MAX_LISTED_FILES).len();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
