//! Finds where a Python project lists its dependencies, and says so if the builder won't read that.

use fissile_environments::Runtime;

use crate::project::{recipe::Recipe, sources::Sources};

pub(in crate::project) const MANIFESTS: [&str; 2] = ["requirements.txt", "pyproject.toml"];
/// Of several lists of requirements, the one with the first of these in its name is suggested.
const PREFERRED_LISTS: [&str; 3] = ["prod", "base", "common"];

/// Sets what the project needs to have its dependencies installed.
pub(in crate::project) fn add_build(sources: &Sources, recipe: &mut Recipe) {
    let has_manifest = MANIFESTS.iter().any(|name| sources.has(name));
    if has_manifest {
        recipe.builder = Some(Runtime::Python);
    }
    // A pyproject.toml may hold only the settings of tools.
    if sources.has("requirements.txt") || sources.text("pyproject.toml").contains("dependencies") {
        return;
    }

    if let Some((list, advice)) = unread_list(sources, &recipe.entrypoint) {
        recipe.notes.push(format!("The dependencies in {list} are not installed; {advice}"));
    } else if !has_manifest && !sources.is_single_file {
        recipe.notes.push("There is no requirements.txt or pyproject.toml, so nothing is installed".into());
    }
}

/// A list of dependencies that the builder doesn't read, and what to do about it.
fn unread_list(sources: &Sources, entrypoint: &str) -> Option<(String, String)> {
    if sources.has("Pipfile") {
        return Some(("Pipfile".into(), "run `pipenv requirements > requirements.txt`".into()));
    }
    let lists = sources.searchable(&["txt", "toml"]);
    let own_lists = lists.iter().filter(|name| name.starts_with("requirements") && name.ends_with(".txt"));
    let preference =
        |name: &&&str| PREFERRED_LISTS.iter().position(|it| name.contains(it)).unwrap_or(usize::MAX);
    if let Some(list) = own_lists.min_by_key(preference) {
        return Some(((*list).to_owned(), format!("add a requirements.txt with the line `-r {list}`")));
    }
    if let Some(file) =
        ["setup.py", "setup.cfg"].into_iter().find(|it| sources.text(it).contains("install_requires"))
    {
        return Some((file.into(), "list them in a requirements.txt".into()));
    }

    let paths = lists.iter().filter_map(|list| list.rsplit_once('/'));
    let in_subfolders = paths.filter(|(_, name)| MANIFESTS.contains(name));
    // The application's own folder goes first.
    if let Some((folder, name)) = in_subfolders.min_by_key(|(folder, _)| !entrypoint.starts_with(folder)) {
        return Some((format!("{folder}/{name}"), format!("deploy the folder {folder} instead")));
    }

    // This is the header of PEP 723.
    let has_header = |file: &&str| {
        let text = sources.text(file);
        text.lines().any(|line| line.trim_end() == "# /// script") && text.contains("dependencies")
    };
    let script = sources.searchable(&["py"]).into_iter().find(has_header)?;
    Some((format!("the header of {script}"), "list them in a requirements.txt, and deploy its folder".into()))
}
