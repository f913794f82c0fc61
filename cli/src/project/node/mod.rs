//! Finds a Node.js project's application, handler or server, in its package.json and its scripts.
//!
//! What `start.rs` reads of its start command goes first. Without one, `exports.rs` searches its scripts.

mod exports;
mod start;

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use fissile_environments::Runtime;
use regex::Regex;
use serde_json::Value;

pub(super) use self::exports::EXTENSIONS;
use self::{
    exports::{Export, Script, exported_application, exported_handlers, stem},
    start::Start,
};
use super::{
    command_line::{CommandLine, project_path},
    recipe::{HANDLER_REQUESTS, Language, ONLY_INSTANCE_REQUESTS, Recipe, ambiguity},
    sources::{Sources, pattern},
};

pub(super) const MANIFEST: &str = "package.json";
const SOCKET_IO_PACKAGES: [&str; 2] = ["socket.io", "@nestjs/platform-socket.io"];
/// The usual names of the script that puts an application together, at the root or in `src`.
const USUAL_STEMS: [&str; 4] = ["index", "app", "server", "main"];

/// A tsconfig.json may have comments, so it is no JSON.
static OUT_DIR: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^[^/\n]*"outDir" *: *"([^"]+)""#));

struct Project<'a> {
    sources: &'a Sources<'a>,
    /// Null if there is no package.json.
    manifest: Value,
    /// Where the `build` script puts what it compiles.
    build_folder: Option<String>,
    /// Those that may be the entry point. A build's output counts as its source does.
    scripts: Vec<Script<'a>>,
}

/// Why a script may be the entry point. The better reasons are first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Main,
    UsualName,
    Other,
}

pub(super) fn recognize(
    sources: &Sources,
    entrypoint: Option<&str>,
    web: Option<&CommandLine>,
) -> Result<Option<Recipe>> {
    let project = Project::read(sources)?;
    let start = Start::read(sources, &project.manifest, project.build_folder.as_deref(), web);
    let recipe = match (entrypoint, start) {
        (Some(entrypoint), start) => {
            let mut recipe = project.named_recipe(entrypoint);
            let has_more = |start: &Start| start.obstacle.is_some() || !start.variables.is_empty();
            recipe.notes.extend(start.filter(has_more).map(|start| start.not_run_note()));
            Some(recipe)
        }
        (None, Some(start)) => Some(project.started_recipe(start)?),
        (None, None) => {
            project.check_not_left_out(project.main())?;
            project.found_recipe()?
        }
    };
    let Some(mut recipe) = recipe else { return Ok(None) };
    add_build(sources, &mut recipe)?;
    Ok(Some(recipe))
}

/// Fails if the script that the project starts with is left out, which may leave it with no script at all.
pub(super) fn check_start_is_deployed(sources: &Sources) -> Result<()> {
    let project = Project::read(sources)?;
    let started = Start::read(sources, &project.manifest, None, None).and_then(|start| start.file);
    project.check_not_left_out(started.as_deref())?;
    project.check_not_left_out(project.main())
}

/// Keeps an application with socket.io to one instance, since a client's requests must all reach the same.
pub(super) fn limit_instances(sources: &Sources, recipe: &mut Recipe) -> Result<()> {
    let manifest = read_manifest(sources)?;
    let has_socket_io = SOCKET_IO_PACKAGES.iter().any(|name| manifest["dependencies"][name].is_string());
    if has_socket_io && recipe.requests_per_pod != HANDLER_REQUESTS {
        recipe.max_instances = Some(1);
        recipe.requests_per_pod = ONLY_INSTANCE_REQUESTS;
        recipe.notes.push("socket.io breaks with a second instance, so --concurrency 1 is assumed".into());
    }
    Ok(())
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
    fn read(sources: &'a Sources<'a>) -> Result<Self> {
        let manifest = read_manifest(sources)?;
        let build_folder = build_folder(sources, &manifest);
        let mut files = sources.searchable(&EXTENSIONS);
        if let Some(folder) = &build_folder {
            files.retain(|file| !file.starts_with(&format!("{folder}/")));
        }
        let scripts = files.into_iter().map(|file| Script::read(sources, file)).collect();
        Ok(Self { sources, manifest, build_folder, scripts })
    }

    fn script(&self, name: &str) -> Option<&str> {
        self.manifest["scripts"][name].as_str()
    }

    fn main(&self) -> Option<&str> {
        self.manifest["main"].as_str().map(|main| main.trim_start_matches("./"))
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

    /// Other scripts often export applications that are mounted in the main one.
    fn rank(&self, file: &str) -> Rank {
        let stem = stem(file);
        if self.is_main(file) {
            Rank::Main
        } else if USUAL_STEMS.contains(&stem.strip_prefix("src/").unwrap_or(stem)) {
            Rank::UsualName
        } else {
            Rank::Other
        }
    }

    /// The script that Node.js runs for a path, or the source that a build makes that from.
    fn script_at(&self, path: &str) -> Option<Script<'a>> {
        let index = project_path(&format!("{path}/index"));
        let source =
            || self.scripts.iter().map(|script| script.file).find(|file| self.is_source_of(file, stem(path)));
        let exact = self.sources.names().find(|file| *file == path);
        let with_extension = |wanted: &str| self.sources.names().find(|file| stem(file) == wanted);
        let is_built =
            self.build_folder.as_ref().is_some_and(|folder| path.starts_with(&format!("{folder}/")));

        let file = is_built.then(source).flatten().or(exact);
        let file = file.or_else(|| with_extension(path)).or_else(|| with_extension(&index));
        Some(Script::read(self.sources, file?))
    }

    /// Fails if ignore rules leave out a script that nothing builds again.
    fn check_not_left_out(&self, script: Option<&str>) -> Result<()> {
        let is_built = ["build", "postinstall", "prepare"].iter().any(|name| self.script(name).is_some());
        let Some(script) = script.filter(|_| !is_built) else { return Ok(()) };
        if let Some(ignored) = self.sources.ignored_part(script) {
            bail!(
                "the project starts with {script}, but ignore rules leave out {ignored}; keep that with the \
                 line `!{ignored}` in a .fissileignore, or give package.json a `build` script that makes it"
            );
        }
        Ok(())
    }

    /// For a project that says how it starts.
    fn started_recipe(&self, mut start: Start) -> Result<Recipe> {
        if let Some(obstacle) = &start.obstacle {
            return Ok(server_recipe(&start.command, obstacle));
        }
        // `node .` runs `main`.
        let path = start.file.as_deref().map(|file| self.main().filter(|_| file.is_empty()).unwrap_or(file));
        self.check_not_left_out(path)?;

        let script = path.and_then(|path| self.script_at(path));
        if let Some(script) = script.as_ref().filter(|script| script.uses_cluster()) {
            return Ok(server_recipe(&start.command, &format!("{} uses node:cluster", script.file)));
        }
        let mut recipe = match path.filter(|_| script.is_some() || self.script("build").is_some()) {
            Some(path) => self.script_recipe(path, script.as_ref()),
            None => {
                self.check_not_left_out(self.main())?;
                let Some(recipe) = self.found_recipe()? else {
                    // Its server is a dependency's program, as that of Next.js is.
                    return Ok(Recipe::server(Language::Node, &start.command, &start.command));
                };
                start.notes = vec![start.not_run_note()];
                recipe
            }
        };

        if let Some(Script { file, .. }) = script.filter(Script::has_skipped_part) {
            let command = &start.command;
            recipe.notes.push(format!(
                "What {file} does only as the main program is not run; --command '{command}' would run it"
            ));
        }
        recipe.variables = start.variables;
        recipe.notes.append(&mut start.notes);
        Ok(recipe)
    }

    /// For the path that the start command runs. `script` is `None` if a build makes that from unknown sources.
    fn script_recipe(&self, path: &str, script: Option<&Script<'a>>) -> Recipe {
        // A script that does none of these may well leave the listening to one that it imports.
        let serves = |script: &Script| script.listens() || exported_application(script).is_some();
        if let Some(script) = script.filter(|script| !serves(script) && !self.scripts.iter().any(serves))
            && let [handler @ Export { name: None, .. }] = &exported_handlers(script)[..]
        {
            return self.export_recipe(handler);
        }

        let export = script.filter(|script| !script.listens()).and_then(exported_application);
        let application = export.as_ref().and_then(|export| export.application).unwrap_or(self.framework());
        let (served, description) = match script.map(|script| script.file) {
            Some(file) if stem(file) != stem(path) && self.is_source_of(file, stem(path)) => {
                (path, format!("{application} in {path}, which is built from {file}"))
            }
            Some(file) => (file, format!("{application} in {file}")),
            None => (path, format!("{application} in {path}, which the build makes")),
        };

        let module = stem(served);
        // Without its extension, the runtime might take another file, or take a part of the name for an export.
        let has_namesake = self.sources.names().any(|file| file != served && stem(file) == module);
        let entrypoint = match export.and_then(|export| export.name) {
            Some(name) => format!("{module}.{name}"),
            None if self.sources.is_single_file || self.main() == Some(served) => String::new(),
            None if has_namesake || module.contains('.') => served.to_owned(),
            None => module.to_owned(),
        };
        Recipe::new(Language::Node, Runtime::Node, &entrypoint, description)
    }

    /// For a project that doesn't say which script it starts with.
    fn found_recipe(&self) -> Result<Option<Recipe>> {
        let scripts = &self.scripts;
        // A script that listens goes first, since it may also connect to a database or add WebSockets.
        let mut servers: Vec<_> = scripts.iter().filter_map(|script| self.listening_script(script)).collect();
        let applications: Vec<_> = scripts.iter().filter_map(exported_application).collect();
        servers.retain(|server| applications.is_empty() || self.rank(server.file) < Rank::Other);
        let mut handlers: Vec<_> = scripts.iter().flat_map(exported_handlers).collect();
        handlers.retain(|handler| scripts.len() == 1 || self.rank(handler.file) < Rank::Other);

        for exports in [servers, applications, handlers] {
            if let Some(export) = self.choose(exports)? {
                let file = export.file;
                if scripts.iter().any(|script| script.file == file && script.uses_cluster()) {
                    let built = self.built_module(file);
                    let command = format!("node {}", shlex::try_quote(built.as_deref().unwrap_or(file))?);
                    return Ok(Some(server_recipe(&command, &format!("{file} uses node:cluster"))));
                }
                return Ok(Some(self.export_recipe(&export)));
            }
        }
        Ok(None)
    }

    /// The runtime gives its requests to a server that the script starts.
    fn listening_script(&self, script: &Script<'a>) -> Option<Export<'a>> {
        let export = Export { file: script.file, name: None, application: Some(self.framework()) };
        (script.listens() && !script.is_guarded()).then_some(export)
    }

    /// What to call an application that its own script says little about.
    fn framework(&self) -> &'static str {
        let depends_on = |name: &str| self.manifest["dependencies"][name].is_string();
        if depends_on("@nestjs/core") {
            "a NestJS application"
        } else if depends_on("hono") {
            "a Hono application"
        } else if depends_on("express") {
            "an Express application"
        } else {
            "a Node.js application"
        }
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

    /// What is served in place of a script, if the build is known to compile it.
    fn built_module(&self, file: &str) -> Option<String> {
        // These write a file for each source. A bundler writes only `main`.
        let compiles_each = |script: &str| script.contains("tsc") || script.contains("nest build");
        let is_compiled = self.is_main(file) || self.script("build").is_some_and(compiles_each);
        let built = self.built_stem(file).filter(|_| is_compiled);
        // `main` may name the script itself, in a project that builds something else.
        built.filter(|_| self.main() != Some(file))
    }

    fn entrypoint(&self, export: &Export) -> String {
        let module = self.built_module(export.file).unwrap_or_else(|| stem(export.file).to_owned());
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
        let what = export.application.unwrap_or("a Node.js handler");
        let description = match self.built_module(export.file) {
            Some(built) => format!("{what} in {built}, which is built from {}", export.file),
            None => format!("{what} in {}", export.file),
        };

        let mut recipe = Recipe::new(Language::Node, Runtime::Node, &entrypoint, description);
        if export.application.is_none() {
            recipe.requests_per_pod = HANDLER_REQUESTS;
        }
        recipe
    }

    fn named_recipe(&self, entrypoint: &str) -> Recipe {
        let mut exports = self.scripts.iter().filter_map(exported_application);
        let export = exports.find(|export| self.entrypoint(export) == entrypoint);
        let of_script = || {
            let script = self.script_at(&project_path(entrypoint))?;
            let exported = exported_application(&script).and_then(|export| export.application);
            exported.or(script.listens().then(|| self.framework()))
        };
        let application = export.and_then(|export| export.application).or_else(of_script);
        let description = format!("{} at {entrypoint}", application.unwrap_or("Node.js code"));

        let mut recipe = Recipe::new(Language::Node, Runtime::Node, entrypoint, description);
        if application.is_none() {
            recipe.requests_per_pod = HANDLER_REQUESTS;
        }
        recipe
    }
}

/// For a project that the Node.js runtime would start in another way than `command` does.
fn server_recipe(command: &str, obstacle: &str) -> Recipe {
    let mut recipe = Recipe::server(Language::Node, command, command);
    recipe.notes.push(format!(
        "It runs as a server, since {obstacle}. With --entrypoint, the Node.js runtime would load one script instead"
    ));
    recipe
}
