//! Finds a Python project's application or handler.
//!
//! `modules.rs` reads its modules, and `candidates.rs` searches them. `web_command.rs` reads what a Procfile
//! says, and `dependencies.rs` finds what has to be installed.

mod candidates;
mod dependencies;
mod modules;
mod web_command;

use anyhow::{Result, anyhow, ensure};
use fissile_environments::Runtime;

pub(super) use self::dependencies::{MANIFESTS, add_build};
use self::{
    candidates::{
        Candidate, Interface, candidates_in, choose, framework_called_in, obstacle_in, unseen_candidate,
    },
    modules::Module,
    web_command::WebCommand,
};
use super::{
    command_line::{CommandLine, project_path},
    recipe::{CONCURRENT_REQUESTS, HANDLER_REQUESTS, Language, Recipe, THREADED_REQUESTS},
    sources::Sources,
};

pub(super) fn recognize(
    sources: &Sources,
    entrypoint: Option<&str>,
    web: Option<&CommandLine>,
) -> Result<Option<Recipe>> {
    let modules = modules::read_all(sources);
    let web = web.map(|command| WebCommand::read(sources, command));
    let target = web.as_ref().and_then(|web| web.target.as_deref());

    let chosen = match (entrypoint, target) {
        (Some(entrypoint), _) => Some(named_by_user(sources, &modules, entrypoint)?),
        (None, Some(target)) => Some(candidate_at(&modules, target)),
        (None, None) => search(&modules)?,
    };
    let Some(mut chosen) = chosen else { return Ok(None) };
    if web.as_ref().is_some_and(|web| web.is_asgi) {
        chosen.interface = Some(Interface::Asgi);
    }

    let mut recipe = recipe(sources, &modules, chosen);
    if let Some(mut web) = web {
        recipe.variables = web.variables;
        recipe.notes.append(&mut web.notes);
    }
    Ok(Some(recipe))
}

/// Why the search has found nothing in a project that seems to have an application, and what to do.
pub(super) fn obstacle(sources: &Sources) -> Option<String> {
    let with_dots = || {
        let has_application = |file: &&str| framework_called_in(&sources.text(file)).is_some();
        let files = sources.searchable(&["py"]).into_iter();
        files.filter(|file| Module::read(sources, file).is_none()).find(has_application).map(unimportable)
    };
    modules::read_all(sources).iter().find_map(obstacle_in).or_else(with_dots)
}

fn unimportable(file: &str) -> String {
    format!("Python can't import {file} by that name; rename it, or deploy that file alone")
}

fn search(modules: &[Module]) -> Result<Option<Candidate>> {
    // A name such as `app-old.py` is often that of a copy.
    let usual = modules.iter().filter(|module| module.has_usual_name());
    match choose(usual.flat_map(candidates_in).collect())? {
        Some(candidate) => Ok(Some(candidate)),
        None => choose(modules.iter().flat_map(candidates_in).collect()),
    }
}

fn candidate_at(modules: &[Module], entrypoint: &str) -> Candidate {
    let found = modules.iter().flat_map(candidates_in).find(|candidate| candidate.entrypoint == entrypoint);
    found.unwrap_or_else(|| unseen_candidate(entrypoint))
}

/// `entrypoint` may have a file's name in place of a module's.
fn named_by_user(sources: &Sources, modules: &[Module], entrypoint: &str) -> Result<Candidate> {
    let (path, attribute) = entrypoint.split_once(':').unwrap_or((entrypoint, ""));
    if !path.ends_with(".py") || path.contains("//") {
        return Ok(candidate_at(modules, entrypoint));
    }
    let file = project_path(path);
    ensure!(sources.has(&file), "--entrypoint names {file}, which is not among the files that are deployed");
    let module = Module::read(sources, &file).ok_or_else(|| anyhow!(unimportable(&file)))?;
    if !attribute.is_empty() {
        return Ok(candidate_at(modules, &format!("{}:{attribute}", module.target)));
    }
    choose(candidates_in(&module))?.ok_or_else(|| match obstacle_in(&module) {
        Some(obstacle) => anyhow!(obstacle),
        None => anyhow!(
            "found no application or handler in {file}; name it, as in --entrypoint {}:app",
            module.target
        ),
    })
}

fn recipe(sources: &Sources, modules: &[Module], chosen: Candidate) -> Recipe {
    let of_project = || modules.iter().find_map(|module| framework_called_in(&module.code));
    let framework = match chosen.interface {
        Some(_) => chosen.framework,
        None => chosen.framework.or_else(of_project),
    };
    // Too few requests at a time is only slower, so an unknown interface counts as WSGI.
    let interface = chosen.interface.or(framework.map(|(_, _, interface)| interface));
    let (what, requests_per_pod) = match interface {
        Some(Interface::Asgi) => ("an ASGI application", CONCURRENT_REQUESTS),
        Some(Interface::Wsgi) => ("a WSGI application", THREADED_REQUESTS),
        Some(Interface::Handler) => ("a Python handler", HANDLER_REQUESTS),
        None => ("a Python application", THREADED_REQUESTS),
    };
    let what = framework.map_or(what.to_owned(), |(name, _, _)| format!("a {name} application"));
    let description = format!("{what} at {}", chosen.entrypoint);

    let mut recipe = Recipe::new(Language::Python, Runtime::Python, &chosen.entrypoint, description);
    recipe.requests_per_pod = requests_per_pod;
    add_build(sources, &mut recipe);
    // With nothing installed, these frameworks must come with the runtime.
    let needs_framework =
        recipe.builder.is_none() && matches!(framework, Some(("FastAPI" | "Starlette", _, _)));
    let is_handler = interface == Some(Interface::Handler);
    if needs_framework || (is_handler && is_fastapi_handler(sources, modules, &chosen.entrypoint)) {
        recipe.runtime = Runtime::PythonFastApi;
    }

    let is_django = matches!(framework, Some(("Django" | "Channels", _, _)));
    recipe.has_django_static_files = is_django && modules.iter().any(|it| it.code.contains("STATIC_URL"));
    let module_name = chosen.entrypoint.split(':').next().unwrap_or_default();
    if let Some(module) = modules.iter().find(|module| module.target == module_name)
        && let Some(package) = module.file.strip_suffix("/__init__.py")
        && sources.has(&format!("{package}.py"))
    {
        recipe
            .notes
            .push(format!("{package}.py is not run, since Python imports the package {package}/ instead"));
    }
    recipe
}

/// Whether a handler is written for Fission's FastAPI environment, which passes it the request.
fn is_fastapi_handler(sources: &Sources, modules: &[Module], entrypoint: &str) -> bool {
    let module_name = entrypoint.rsplit_once('.').map_or("main", |(module, _)| module);
    let module = modules.iter().find(|module| sources.is_single_file || module.name == module_name);
    module.is_some_and(|module| module.imports().any(|name| ["fastapi", "starlette"].contains(&name)))
}
