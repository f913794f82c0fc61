//! The few lines that tell the user what a deploy assumed.

use std::path::{Path, PathBuf};

use fissile_resources::{Function, HttpTrigger};
use fissile_storage::Selection;

use super::plan::{self, Plan};
use crate::project::{ProjectFiles, Recipe};

const MAX_LISTED_FILES: usize = 6;

/// What was recognized, and how the function runs it.
pub(super) fn assumptions(plan: &Plan, function: &Function, route: Option<&HttpTrigger>) -> Vec<String> {
    let recipe = &plan.recipe;
    let spec = &function.spec;
    let mut lines = vec![format!("Found {}", recipe.description)];
    lines.extend(plan.reminder.clone());
    if spec.package.function_name != recipe.entrypoint {
        lines.push(format!("The function keeps its entry point {:?}", spec.package.function_name));
    }
    lines.extend(variables(recipe, function));
    lines.extend(recipe.notes.iter().cloned());
    if recipe.has_django_static_files {
        lines.push(django_static_files(route));
    }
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

/// What has become of the start command's variables. Their values may be secret.
fn variables(recipe: &Recipe, function: &Function) -> Vec<String> {
    let mut taken = Vec::new();
    let mut overruled = Vec::new();
    for (name, value) in &recipe.variables {
        if function.spec.env.contains(&plan::variable(name, value)) {
            taken.push(name.as_str());
        } else {
            overruled.push(name.as_str());
        }
    }

    let mut lines = Vec::new();
    if !taken.is_empty() {
        lines.push(format!("The function gets {} from the start command", taken.join(", ")));
    }
    if !overruled.is_empty() {
        lines.push(format!(
            "The function keeps its own {}, and not the start command's",
            overruled.join(", ")
        ));
    }
    lines
}

fn django_static_files(route: Option<&HttpTrigger>) -> String {
    const COLLECTION: &str = "Django's collectstatic is not run, so run it first and deploy its output";

    match route.map(|route| route.spec.path()).filter(|path| *path != "/") {
        Some(prefix) => {
            format!("{COLLECTION}. Links to /static miss the prefix {prefix}; give --prefix / or --host")
        }
        None => COLLECTION.to_owned(),
    }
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
