//! The files from which the Node.js builder installs.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::InstallPlan;
use super::source_files::{SourceFiles, text};

const PACKAGE_JSON: &str = "package.json";
const LOCK_FILES: [&str; 3] = ["package-lock.json", "npm-shrinkwrap.json", "yarn.lock"];
const DEPENDENCY_FIELDS: [&str; 5] =
    ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "overrides"];
/// The project's own scripts that a stock build may run.
const BUILD_SCRIPTS: [&str; 9] = [
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
    "dependencies",
    "build",
];
/// How deep to look for a Prisma schema, as in `src/db/prisma/schema.prisma`.
const SETTINGS_LEVELS: usize = 4;

pub(super) fn plan(files: &SourceFiles, arguments: &[String]) -> Option<InstallPlan> {
    let mut package: Map<String, Value> = serde_json::from_str(&text(&files.read(PACKAGE_JSON)?)).ok()?;
    let dependencies = || DEPENDENCY_FIELDS.iter().filter_map(|field| package.get(*field));
    let has_local_dependencies = package.contains_key("workspaces") || dependencies().any(names_local_file);
    if dependencies().next().is_none() || has_local_dependencies || files.has("node_modules") {
        return None;
    }

    // The project's scripts need its code, so they are left to the build that follows.
    let scripts = package.remove("scripts").unwrap_or_default();
    let has_script = BUILD_SCRIPTS.iter().any(|name| scripts.get(name).is_some());
    let needs_build = has_script || !arguments.is_empty() || files.has("binding.gyp");

    let mut manifests = BTreeMap::from([(PACKAGE_JSON.to_owned(), Value::from(package).to_string().into())]);
    for path in files.list(SETTINGS_LEVELS).into_iter().filter(|path| is_read_by_installation(path)) {
        let content = files.read(&path)?;
        // A setting such as `cafile` may name another of the project's files.
        if path == ".npmrc" && text(&content).split(['=', '\n', '\r', '"']).any(|word| files.has(word.trim()))
        {
            return None;
        }
        // Prisma then generates its client among the code, where the source's own folders would hide it.
        if path.ends_with(".prisma") && text(&content).contains("output") {
            return None;
        }
        manifests.insert(path, content);
    }
    Some(InstallPlan {
        folder: files.folder.clone(),
        listed_in: PACKAGE_JSON,
        manifests,
        arguments: &[],
        needs_build,
    })
}

/// Whether a version, or any in a map of them, is a path.
fn names_local_file(versions: &Value) -> bool {
    match versions {
        Value::Object(by_name) => by_name.values().any(names_local_file),
        Value::String(version) => {
            let has_path_prefix = [".", "/", "~/", "link:"].iter().any(|prefix| version.starts_with(prefix));
            // `owner/repository` is on GitHub, but `vendor/a/b` and `vendor/a.tgz` are paths.
            let is_archive = [".tgz", ".tar", ".tar.gz"].iter().any(|suffix| version.ends_with(suffix));
            let is_bare_path = !version.contains(':') && (is_archive || version.matches('/').count() > 1);
            has_path_prefix || is_bare_path || version.contains("file:")
        }
        _ => false,
    }
}

/// Besides npm's own files, these are the ones that well-known dependencies read as they are installed.
fn is_read_by_installation(path: &str) -> bool {
    let is_setting =
        [".npmrc", ".puppeteerrc", "puppeteer.config."].iter().any(|name| path.starts_with(name));
    LOCK_FILES.contains(&path) || is_setting || path.ends_with(".prisma")
}
