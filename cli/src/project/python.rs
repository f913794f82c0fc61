//! Finds a Python project's application or handler, in the statements at the top level of its modules.

use std::sync::LazyLock;

use anyhow::Result;
use fissile_environments::Runtime;
use regex::Regex;

use super::{
    procfile::WebProcess,
    recipe::{CONCURRENT_REQUESTS, HANDLER_REQUESTS, Language, Recipe, THREADED_REQUESTS, ambiguity},
    sources::{Sources, pattern},
};

pub(super) const MANIFESTS: [&str; 2] = ["requirements.txt", "pyproject.toml"];
const APPLICATION_NAMES: [&str; 2] = ["app", "application"];
const FACTORY_NAMES: [&str; 5] = ["create_app", "make_app", "get_app", "create_application", "app_factory"];

#[derive(Clone, Copy, PartialEq)]
enum Interface {
    Wsgi,
    Asgi,
    Handler,
}

/// What to call a framework, the callable that makes its applications, and their interface.
type Framework = (&'static str, &'static str, Interface);

const FRAMEWORKS: [Framework; 10] = [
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
];

static LONG_STRING_OR_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?s:""".*?"""|'''.*?''')|^[ \t]*#.*"#));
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

struct Candidate {
    entrypoint: String,
    evidence: Evidence,
    framework: Option<Framework>,
    /// `None` if its own module doesn't show it.
    interface: Option<Interface>,
}

struct Module {
    name: String,
    /// Without long strings and lines of comment.
    code: String,
}

pub(super) fn recognize(
    sources: &Sources,
    entrypoint: Option<&str>,
    web: Option<&WebProcess>,
) -> Result<Option<Recipe>> {
    let modules = read_modules(sources);
    let mut candidates: Vec<_> = modules.iter().flat_map(candidates_in).collect();
    let from_procfile = web.and_then(|web| web.python_target(|name| find_module(&modules, name)));

    let mut chosen = match entrypoint.or(from_procfile.as_deref()) {
        Some(named) => match candidates.iter().position(|candidate| candidate.entrypoint == named) {
            Some(position) => candidates.swap_remove(position),
            None => unseen_candidate(named),
        },
        None => match choose(candidates)? {
            Some(candidate) => candidate,
            None => return Ok(None),
        },
    };
    if entrypoint.is_none() && from_procfile.is_some() && web.is_some_and(WebProcess::is_asgi) {
        chosen.interface = Some(Interface::Asgi);
    }
    Ok(Some(recipe(sources, &modules, chosen)))
}

/// Sets what the project needs to have its dependencies installed.
pub(super) fn add_build(sources: &Sources, recipe: &mut Recipe) {
    if MANIFESTS.iter().any(|name| sources.has(name)) {
        recipe.builder = Some(Runtime::Python);
    } else if !sources.is_single_file {
        recipe.notes.push("There is no requirements.txt or pyproject.toml, so nothing is installed".into());
    }
}

fn read_modules(sources: &Sources) -> Vec<Module> {
    let mut modules = Vec::new();
    for file in sources.searchable(&["py"]) {
        let Some(name) = module_name(sources, file) else { continue };
        let code = LONG_STRING_OR_COMMENT.replace_all(&sources.text(file), "").into_owned();
        modules.push(Module { name, code });
    }
    modules
}

/// `None` if `import` can't name the file.
fn module_name(sources: &Sources, file: &str) -> Option<String> {
    // The modules of a `src` layout import each other without that folder's name.
    let is_src_layout = !sources.has("src/__init__.py");
    let path = file.strip_prefix("src/").filter(|_| is_src_layout).unwrap_or(file);
    let path = path.strip_suffix("/__init__.py").or(path.strip_suffix(".py"))?;

    if path.chars().all(|character| character.is_alphanumeric() || matches!(character, '_' | '/')) {
        return Some(path.replace('/', "."));
    }
    // The runtime ignores the module's name for a single file.
    sources.is_single_file.then(|| "main".to_owned())
}

fn find_module(modules: &[Module], name: &str) -> Option<String> {
    let is_named = |module: &&Module| module.name == name || name.strip_prefix("src.") == Some(&module.name);
    modules.iter().find(is_named).map(|module| module.name.clone())
}

fn candidates_in(module: &Module) -> Vec<Candidate> {
    let mut candidates = assigned_candidates(module);
    for found in FUNCTION.captures_iter(&module.code) {
        let name = &found[2];
        let parameters = found[3].trim();
        let first_parameter = parameters.split(',').next().unwrap_or_default();
        let needs_arguments =
            !(parameters.is_empty() || parameters.starts_with('*') || first_parameter.contains('='));
        // A script has a `main` too.
        let is_handler = name == "main" && !module.code.contains("__main__");

        let (entrypoint, evidence, interface) =
            if APPLICATION_NAMES.contains(&name) && parameters.contains(',') {
                let interface = if found.get(1).is_some() { Interface::Asgi } else { Interface::Wsgi };
                (format!("{}:{name}", module.name), Evidence::Application, Some(interface))
            } else if FACTORY_NAMES.contains(&name) && !needs_arguments {
                (format!("{}:{name}()", module.name), Evidence::Factory, None)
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
            let entrypoint = format!("{}:{name}", module.name);
            candidates.push(Candidate { entrypoint, evidence, framework, interface: None });
        }
    }
    candidates
}

fn framework_called_in(code: &str) -> Option<Framework> {
    FRAMEWORKS.into_iter().find(|(_, maker, _)| code.contains(&format!("{maker}(")))
}

/// For an entry point that the user has named, and that the search has not found.
fn unseen_candidate(entrypoint: &str) -> Candidate {
    let interface = (!entrypoint.contains(':')).then_some(Interface::Handler);
    Candidate { entrypoint: entrypoint.to_owned(), evidence: Evidence::NameOnly, framework: None, interface }
}

fn choose(mut candidates: Vec<Candidate>) -> Result<Option<Candidate>> {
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
    if recipe.builder.is_none() && matches!(framework, Some(("FastAPI" | "Starlette", _, _))) {
        recipe.runtime = Runtime::PythonFastApi;
    }
    recipe
}
