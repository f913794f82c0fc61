//! Finds the applications and handlers in the statements at the top level of a module, and chooses one.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::modules::Module;
use crate::project::{recipe::ambiguity, sources::pattern};

const APPLICATION_NAMES: [&str; 2] = ["app", "application"];
const FACTORY_NAMES: [&str; 5] = ["create_app", "make_app", "get_app", "create_application", "app_factory"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Interface {
    Wsgi,
    Asgi,
    Handler,
}

/// What to call a framework, the callable that makes its applications, and their interface.
pub(super) type Framework = (&'static str, &'static str, Interface);

const FRAMEWORKS: [Framework; 11] = [
    ("FastAPI", "FastAPI", Interface::Asgi),
    ("Starlette", "Starlette", Interface::Asgi),
    ("Quart", "Quart", Interface::Asgi),
    ("Litestar", "Litestar", Interface::Asgi),
    ("Channels", "ProtocolTypeRouter", Interface::Asgi),
    ("Django", "get_asgi_application", Interface::Asgi),
    ("Django", "get_wsgi_application", Interface::Wsgi),
    ("Flask", "Flask", Interface::Wsgi),
    ("Flask", "APIFlask", Interface::Wsgi),
    ("Bottle", "Bottle", Interface::Wsgi),
    ("Bottle", "default_app", Interface::Wsgi),
];

/// `name = callable(`, perhaps with a type.
static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([A-Za-z_][A-Za-z0-9_]*) *(?::[^=\n]+)?= *([A-Za-z0-9_.]+) *\("));
/// The parameters end at the first parenthesis, which is enough to see what the first one is.
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(async +)?def +([A-Za-z0-9_]+) *\(([^)]*)\)"));

/// The better kinds are first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// It has the usual name, and a framework or a factory has made it.
    Application,
    /// A framework has made it, under another name.
    OtherName,
    Factory,
    /// It has the usual name.
    NameOnly,
    Handler,
}

pub(super) struct Candidate {
    pub(super) entrypoint: String,
    evidence: Evidence,
    pub(super) framework: Option<Framework>,
    /// `None` if its own module doesn't show it.
    pub(super) interface: Option<Interface>,
}

pub(super) fn candidates_in(module: &Module) -> Vec<Candidate> {
    let mut candidates = assigned_candidates(module);
    for found in FUNCTION.captures_iter(&module.code) {
        let name = &found[2];
        let parameters = found[3].trim();
        // A script has a `main` too.
        let is_handler = name == "main" && !module.code.contains("__main__");

        let (entrypoint, evidence, interface) =
            if APPLICATION_NAMES.contains(&name) && parameters.contains(',') {
                let interface = if found.get(1).is_some() { Interface::Asgi } else { Interface::Wsgi };
                (format!("{}:{name}", module.target), Evidence::Application, Some(interface))
            } else if FACTORY_NAMES.contains(&name) && !needs_arguments(parameters) {
                (format!("{}:{name}()", module.target), Evidence::Factory, None)
            } else if is_handler {
                (format!("{}.main", module.name), Evidence::Handler, Some(Interface::Handler))
            } else {
                continue;
            };
        let framework = if evidence == Evidence::Factory { framework_called_in(&module.code) } else { None };
        candidates.push(Candidate { entrypoint, evidence, framework, interface });
    }
    candidates
}

fn needs_arguments(parameters: &str) -> bool {
    let first_parameter = parameters.split(',').next().unwrap_or_default();
    !(parameters.is_empty() || parameters.starts_with('*') || first_parameter.contains('='))
}

/// Why a module that seems to have an application has no candidate, and what to do.
pub(super) fn obstacle_in(module: &Module) -> Option<String> {
    let Module { file, target, code, .. } = module;
    let mut functions = FUNCTION.captures_iter(code);
    if let Some(found) = functions.find(|it| FACTORY_NAMES.contains(&&it[2]) && needs_arguments(it[3].trim()))
    {
        let factory = &found[2];
        return Some(format!(
            "{factory} in {file} needs arguments; give them as in --entrypoint \"{target}:{factory}('value')\""
        ));
    }
    module.imports().any(|name| name == "bottle").then(|| {
        format!(
            "{file} uses Bottle's default application, which has no name to serve it by; add `app = \
             bottle.default_app()`, and call run() only under `if __name__ == \"__main__\":`"
        )
    })
}

fn assigned_candidates(module: &Module) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> = Vec::new();
    for found in ASSIGNMENT.captures_iter(&module.code) {
        let name = &found[1];
        let callable = found[2].rsplit('.').next().unwrap_or_default();
        let mut framework = FRAMEWORKS.into_iter().find(|(_, maker, _)| *maker == callable);
        let is_from_factory = FACTORY_NAMES.contains(&callable);

        let evidence = if APPLICATION_NAMES.contains(&name) {
            // It wraps or replaces any earlier application of this module.
            let earlier = candidates.iter().rev().find_map(|candidate| candidate.framework);
            framework = framework.or(earlier);
            candidates.retain(|candidate| candidate.evidence == Evidence::OtherName);
            if framework.is_some() || is_from_factory { Evidence::Application } else { Evidence::NameOnly }
        } else if framework.is_some() {
            Evidence::OtherName
        } else {
            continue;
        };
        // These have the usual name too, and serve no requests.
        if !["Celery", "Typer"].contains(&callable) {
            let entrypoint = format!("{}:{name}", module.target);
            candidates.push(Candidate { entrypoint, evidence, framework, interface: None });
        }
    }
    candidates
}

pub(super) fn framework_called_in(code: &str) -> Option<Framework> {
    FRAMEWORKS.into_iter().find(|(_, maker, _)| code.contains(&format!("{maker}(")))
}

/// For an entry point that the user has named, and that the search has not found.
pub(super) fn unseen_candidate(entrypoint: &str) -> Candidate {
    let interface = (!entrypoint.contains(':')).then_some(Interface::Handler);
    Candidate { entrypoint: entrypoint.to_owned(), evidence: Evidence::NameOnly, framework: None, interface }
}

pub(super) fn choose(mut candidates: Vec<Candidate>) -> Result<Option<Candidate>> {
    let Some(best) = candidates.iter().map(|candidate| candidate.evidence).min() else { return Ok(None) };
    candidates.retain(|candidate| candidate.evidence == best);

    // Django writes both wsgi.py and asgi.py. Only a project with Channels is known to need the second.
    let is_made_by = |candidate: &Candidate, maker| candidate.framework.is_some_and(|it| it.1 == maker);
    for (preferred, other) in
        [("get_wsgi_application", "get_asgi_application"), ("ProtocolTypeRouter", "get_wsgi_application")]
    {
        if candidates.iter().any(|candidate| is_made_by(candidate, preferred)) {
            candidates.retain(|candidate| !is_made_by(candidate, other));
        }
    }
    // This is Fission's default.
    if let Some(position) = candidates.iter().position(|candidate| candidate.entrypoint == "main.main") {
        return Ok(Some(candidates.swap_remove(position)));
    }

    if candidates.len() > 1 {
        let names: Vec<_> = candidates.into_iter().map(|candidate| candidate.entrypoint).collect();
        return Err(ambiguity("Python entry points", &names, "--entrypoint"));
    }
    Ok(candidates.pop())
}
