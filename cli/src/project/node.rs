//! Finds a Node.js project's application, handler or server, in its package.json and its scripts.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use fissile_environments::Runtime;
use regex::Regex;
use serde_json::Value;

use super::{
    procfile::WebProcess,
    recipe::{HANDLER_REQUESTS, Language, Recipe, ambiguity},
    sources::{Sources, pattern},
};

pub(super) const MANIFEST: &str = "package.json";
pub(super) const EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "mts", "cts"];
/// The usual names of the script that puts an application together, at the root or in `src`.
const USUAL_STEMS: [&str; 4] = ["index", "app", "server", "main"];

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ \t]*(?://.*|/\*(?s:.*?)\*/)"));
/// The variable, and what makes its value.
static APPLICATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:export +)?(?:const|let|var) +([A-Za-z0-9_$]+)(?: *:[^=\n]+)? *= *(?:module\.exports *= *)?",
        r#"(express *\(|require\(["']express["']\)\(|new +[A-Za-z]*Hono|(?:create|make|build)App *\()"#
    ))
});
/// What follows is the rest of the line.
static DEFAULT_EXPORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^export +default|^export *=|module\.exports *=) *(.*)"));
static FETCH_EXPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:^export +default|^module\.exports *=) *(?:\{[^{}]*fetch *[(:,}]|new +Hono)")
});
/// The names in a list, or else one name.
static NAMED_EXPORTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:export|module\.exports *=) *\{([^}]*)\}|",
        r"^(?:export +(?:const|let|var|(?:async +)?function) +|(?:module\.)?exports\.)([A-Za-z0-9_$]+)"
    ))
});
static LISTENS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.listen *\(|(?:^|[ =])serve *\("));
/// A tsconfig.json may have comments, so it is no JSON.
static OUT_DIR: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^[^/\n]*"outDir" *: *"([^"]+)""#));

struct Script<'a> {
    file: &'a str,
    /// Without lines of comment.
    code: String,
}

/// An application or a handler that a script offers.
struct Export<'a> {
    file: &'a str,
    /// `None` for the default export.
    name: Option<String>,
    /// `None` for a handler.
    application: Option<&'static str>,
}

struct Project<'a> {
    sources: &'a Sources<'a>,
    /// Null if there is no package.json.
    manifest: Value,
    /// Where the `build` script puts what it compiles.
    build_folder: Option<String>,
    /// The Procfile's, or the `start` script.
    start_command: Option<String>,
}

/// Why a script may be the entry point. The better reasons are first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Started,
    Main,
    UsualName,
    Other,
}

pub(super) fn recognize(
    sources: &Sources,
    entrypoint: Option<&str>,
    web: Option<&WebProcess>,
) -> Result<Option<Recipe>> {
    let manifest = read_manifest(sources)?;
    let from_procfile = web.map(|web| web.command.as_str()).filter(|command| command.contains("node "));
    let start_command = from_procfile.or(manifest["scripts"]["start"].as_str()).map(str::to_owned);
    let build_folder = build_folder(sources, &manifest);
    let project = Project { sources, manifest, build_folder, start_command };
    let scripts = project.read_scripts();
    let recipe = match entrypoint {
        Some(entrypoint) => Some(project.named_recipe(&scripts, entrypoint)),
        None => project.found_recipe(&scripts)?,
    };
    let Some(mut recipe) = recipe else { return Ok(None) };
    add_build(sources, &mut recipe)?;
    Ok(Some(recipe))
}

/// Sets what the project needs to have its dependencies installed, and its `build` script run.
pub(super) fn add_build(sources: &Sources, recipe: &mut Recipe) -> Result<()> {
    let manifest = read_manifest(sources)?;
    if !manifest.is_null() {
        recipe.builder = Some(Runtime::Node);
    }
    if manifest["scripts"]["build"].is_string() {
        recipe.build_command = "build --script build".into();
    }
    Ok(())
}

fn read_manifest(sources: &Sources) -> Result<Value> {
    let Some(text) = sources.manifest(MANIFEST)? else { return Ok(Value::Null) };
    serde_json::from_str(&text).context("package.json is not valid JSON")
}

fn build_folder(sources: &Sources, manifest: &Value) -> Option<String> {
    manifest["scripts"]["build"].as_str()?;
    let config = sources.text("tsconfig.json");
    if let Some(found) = OUT_DIR.captures(&config) {
        return Some(found[1].trim_start_matches("./").trim_end_matches('/').to_owned());
    }
    let main = manifest["main"].as_str()?.trim_start_matches("./");
    let (folder, _) = main.rsplit_once('/').filter(|_| !sources.has(main))?;
    Some(folder.to_owned())
}

impl<'a> Project<'a> {
    fn script(&self, name: &str) -> Option<&str> {
        self.manifest["scripts"][name].as_str()
    }

    fn main(&self) -> Option<&str> {
        self.manifest["main"].as_str().map(|main| main.trim_start_matches("./"))
    }

    /// The scripts that may be the entry point. A build's output counts as its source does.
    fn read_scripts(&self) -> Vec<Script<'a>> {
        let mut files = self.sources.searchable(&EXTENSIONS);
        if let Some(folder) = &self.build_folder {
            files.retain(|file| !file.starts_with(&format!("{folder}/")));
        }
        let read =
            |file| Script { file, code: COMMENT.replace_all(&self.sources.text(file), "").into_owned() };
        files.into_iter().map(read).collect()
    }

    /// The path of what a script is compiled to, without its extension.
    fn built_stem(&self, file: &str) -> Option<String> {
        let stem = stem(file);
        Some(format!("{}/{}", self.build_folder.as_ref()?, stem.strip_prefix("src/").unwrap_or(stem)))
    }

    /// Whether package.json's `main` is this script, or is built from it.
    fn is_main(&self, file: &str) -> bool {
        self.main().is_some_and(|main| self.is_source_of(file, stem(main)))
    }

    fn is_source_of(&self, file: &str, other_stem: &str) -> bool {
        other_stem == stem(file) || self.built_stem(file).is_some_and(|built| built == other_stem)
    }

    /// Whether the project's start command names this script, or what is built from it.
    fn is_started(&self, file: &str) -> bool {
        let words = self.start_command.iter().flat_map(|command| command.split_whitespace());
        let mut stems = words.map(|word| stem(word.trim_start_matches("./")));
        stems.any(|started| self.is_source_of(file, started))
    }

    /// Other scripts often export applications that are mounted in the main one.
    fn rank(&self, file: &str) -> Rank {
        let stem = stem(file);
        if self.is_started(file) {
            Rank::Started
        } else if self.is_main(file) {
            Rank::Main
        } else if USUAL_STEMS.contains(&stem.strip_prefix("src/").unwrap_or(stem)) {
            Rank::UsualName
        } else {
            Rank::Other
        }
    }

    fn found_recipe(&self, scripts: &[Script<'a>]) -> Result<Option<Recipe>> {
        // A script that listens goes first, since it may also connect to a database or add WebSockets.
        let mut servers: Vec<_> = scripts.iter().filter_map(|script| self.listening_script(script)).collect();
        let applications: Vec<_> = scripts.iter().filter_map(exported_application).collect();
        servers.retain(|server| applications.is_empty() || self.rank(server.file) < Rank::Other);
        let mut handlers: Vec<_> = scripts.iter().flat_map(exported_handlers).collect();
        handlers.retain(|handler| scripts.len() == 1 || self.rank(handler.file) < Rank::Other);

        for exports in [servers, applications, handlers] {
            if let Some(export) = self.choose(exports)? {
                return Ok(Some(self.export_recipe(&export)));
            }
        }
        // Its server is a dependency's program, as that of Next.js is.
        Ok(self.script("start").map(|_| Recipe::server(Language::Node, "npm start", "npm start")))
    }

    /// The runtime gives its requests to a server that the script starts.
    fn listening_script(&self, script: &Script<'a>) -> Option<Export<'a>> {
        // Such a script listens only when it is the program, and not when the runtime loads it.
        let is_guarded = script.code.contains("require.main") || script.code.contains("import.meta.main");
        if is_guarded || !LISTENS.is_match(&script.code) {
            return None;
        }
        let application = if self.manifest["dependencies"]["hono"].is_string() {
            "a Hono application"
        } else if self.manifest["dependencies"]["express"].is_string() {
            "an Express application"
        } else {
            "a Node.js application"
        };
        Some(Export { file: script.file, name: None, application: Some(application) })
    }

    fn choose(&self, mut exports: Vec<Export<'a>>) -> Result<Option<Export<'a>>> {
        let best = exports.iter().map(|export| self.rank(export.file)).min();
        exports.retain(|export| Some(self.rank(export.file)) == best);
        if exports.len() > 1 {
            let names: Vec<_> = exports.iter().map(|export| self.entrypoint(export)).collect();
            return Err(ambiguity("Node.js entry points", &names, "--entrypoint"));
        }
        Ok(exports.pop())
    }

    fn entrypoint(&self, export: &Export) -> String {
        // tsc writes a file for each source. A bundler writes only `main`.
        let is_compiled =
            self.rank(export.file) <= Rank::Main || self.script("build").is_some_and(|it| it.contains("tsc"));
        let built = self.built_stem(export.file).filter(|_| is_compiled);
        let module = built.unwrap_or_else(|| stem(export.file).to_owned());
        match &export.name {
            Some(name) => format!("{module}.{name}"),
            None => module,
        }
    }

    fn export_recipe(&self, export: &Export) -> Recipe {
        let is_found_by_runtime = self.sources.is_single_file || self.is_main(export.file);
        let entrypoint = if is_found_by_runtime && export.name.is_none() {
            String::new()
        } else {
            self.entrypoint(export)
        };
        let description = format!("{} in {}", export.application.unwrap_or("a Node.js handler"), export.file);

        let mut recipe = Recipe::new(Language::Node, Runtime::Node, &entrypoint, description);
        if export.application.is_none() {
            recipe.requests_per_pod = HANDLER_REQUESTS;
        }
        recipe
    }

    fn named_recipe(&self, scripts: &[Script<'a>], entrypoint: &str) -> Recipe {
        let is_named = |export: &Export| self.entrypoint(export) == entrypoint || export.file == entrypoint;
        let exports =
            scripts.iter().flat_map(|script| [self.listening_script(script), exported_application(script)]);
        let application = exports.flatten().find(is_named).and_then(|export| export.application);
        let description = format!("{} at {entrypoint}", application.unwrap_or("Node.js code"));

        let mut recipe = Recipe::new(Language::Node, Runtime::Node, entrypoint, description);
        if application.is_none() {
            recipe.requests_per_pod = HANDLER_REQUESTS;
        }
        recipe
    }
}

fn stem(file: &str) -> &str {
    file.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension)).map_or(file, |it| it.0)
}

fn exported_application<'a>(script: &Script<'a>) -> Option<Export<'a>> {
    let export = |name, application| Export { file: script.file, name, application: Some(application) };
    let default = DEFAULT_EXPORT.captures(&script.code);
    let default = default.as_ref().map(|found| found[1].split([';', ' ']).next().unwrap_or_default());

    let mut named = None;
    for found in APPLICATION.captures_iter(&script.code) {
        let variable = &found[1];
        let application = match &found[2] {
            maker if maker.contains("express") => "an Express application",
            maker if maker.contains("Hono") => "a Hono application",
            _ => "a Node.js application",
        };
        if default == Some(variable) || found[0].contains("module.exports") {
            return Some(export(None, application));
        }
        if named_exports(script).iter().any(|name| name == variable) {
            named = Some(export(Some(variable.to_owned()), application));
        }
    }
    if FETCH_EXPORT.is_match(&script.code) {
        return Some(export(None, "a fetch application"));
    }
    named
}

fn exported_handlers<'a>(script: &Script<'a>) -> Vec<Export<'a>> {
    let export = |name| Export { file: script.file, name, application: None };
    if DEFAULT_EXPORT.captures(&script.code).is_some_and(|found| !found[1].starts_with('{')) {
        return vec![export(None)];
    }
    named_exports(script).into_iter().map(Some).map(export).collect()
}

fn named_exports(script: &Script) -> Vec<String> {
    let mut names = Vec::new();
    for found in NAMED_EXPORTS.captures_iter(&script.code) {
        let list = found.get(1).or(found.get(2)).map_or("", |list| list.as_str());
        let is_name = |item: &&str| !item.is_empty() && !item.contains([' ', '(', '\n']);
        let items = list.split(',').filter_map(|item| item.split(':').next());
        names.extend(items.map(str::trim).filter(is_name).map(str::to_owned));
    }
    names
}
