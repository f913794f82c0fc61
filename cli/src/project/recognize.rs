//! Chooses a project's language, and so how it is built and run.

use anyhow::{Result, anyhow, bail, ensure};
use fissile_environments::Runtime;

use super::{
    command_line::CommandLine,
    files::ProjectFiles,
    go, instance_state, node,
    procfile::Procfile,
    python,
    recipe::{Hints, Language, Recipe, ambiguity},
    sources::Sources,
};

const LANGUAGES: [Language; 3] = [Language::Python, Language::Node, Language::Go];
const MAX_LISTED_FILES: usize = 8;

/// Fails with what it saw, and with the flag that settles it, if it can't tell.
pub(crate) fn recognize(files: &ProjectFiles, hints: &Hints) -> Result<Recipe> {
    let sources = Sources::of(files);
    let procfile = Procfile::read(&sources)?;
    let mut recipe = match (&hints.command, &procfile.web) {
        (Some(command), _) => with_command(&sources, hints, command)?,
        (None, Some(web)) if hints.entrypoint.is_none() => with_procfile(&sources, hints, web)?,
        (None, Some(web)) => {
            let mut recipe = by_contents(&sources, hints)?;
            recipe
                .notes
                .push(format!("The Procfile's `{}` is not run, since --entrypoint overrules it", web.text));
            recipe
        }
        (None, None) => by_contents(&sources, hints)?,
    };
    if !procfile.others.is_empty() {
        recipe
            .notes
            .push(format!("These processes of the Procfile are not run: {}", procfile.others.join(", ")));
    }
    if recipe.language == Language::Node {
        node::limit_instances(&sources, &mut recipe)?;
    }
    recipe.notes.extend(instance_state::note(&sources));

    if let Some(command) = &hints.build_command {
        recipe.build_command = command.clone();
        recipe.builder.get_or_insert(match recipe.language {
            Language::Python => Runtime::Python,
            Language::Node => Runtime::Node,
            Language::Go => Runtime::Go,
            Language::Other => Runtime::Binary,
        });
    }
    Ok(recipe)
}

fn has_manifest(sources: &Sources, language: Language) -> bool {
    match language {
        Language::Python => python::MANIFESTS.iter().any(|name| sources.has(name)),
        Language::Node => sources.has(node::MANIFEST),
        Language::Go => sources.has(go::MANIFEST),
        Language::Other => false,
    }
}

fn has_code(sources: &Sources, language: Language) -> bool {
    let extensions: &[&str] = match language {
        Language::Python => &["py"],
        Language::Node => &node::EXTENSIONS,
        Language::Go => &["go"],
        Language::Other => &[],
    };
    !sources.searchable(extensions).is_empty()
}

fn in_language(
    sources: &Sources,
    hints: &Hints,
    language: Language,
    web: Option<&CommandLine>,
) -> Result<Option<Recipe>> {
    let entrypoint = hints.entrypoint.as_deref();
    match language {
        Language::Python => python::recognize(sources, entrypoint, web),
        Language::Node => node::recognize(sources, entrypoint, web),
        Language::Go => go::recognize(sources, hints),
        Language::Other => Ok(None),
    }
}

/// The language of a project that a command starts. It decides only how the project is built.
fn language_of_command(sources: &Sources, hints: &Hints, process: &CommandLine) -> Language {
    let go = has_manifest(sources, Language::Go).then_some(Language::Go);
    hints.language.or(process.language()).or(go).unwrap_or(Language::Other)
}

fn with_command(sources: &Sources, hints: &Hints, command: &str) -> Result<Recipe> {
    let language = language_of_command(sources, hints, &CommandLine::new(command));
    if language == Language::Go
        && let Some(recipe) = go::recognize(sources, hints)?.filter(|it| it.runtime == Runtime::Server)
    {
        return Ok(recipe);
    }
    with_build(sources, Recipe::server(language, command, command))
}

fn with_procfile(sources: &Sources, hints: &Hints, web: &CommandLine) -> Result<Recipe> {
    let language = language_of_command(sources, hints, web);
    // An application in a runtime starts much faster than its own server does.
    let is_no_handler = |recipe: &Recipe| language == Language::Go || recipe.requests_per_pod > 1;
    let Some(mut recipe) = in_language(sources, hints, language, Some(web))?.filter(is_no_handler) else {
        return with_build(sources, Recipe::server(language, "", &web.text));
    };
    if language == Language::Go {
        recipe.notes.push(format!("The Procfile's `{}` is not run; --command would run it", web.text));
    }
    Ok(recipe)
}

fn with_build(sources: &Sources, mut recipe: Recipe) -> Result<Recipe> {
    match recipe.language {
        Language::Python => python::add_build(sources, &mut recipe),
        Language::Node => node::add_build(sources, &mut recipe)?,
        Language::Go | Language::Other => {}
    }
    Ok(recipe)
}

fn by_contents(sources: &Sources, hints: &Hints) -> Result<Recipe> {
    let names_python_object =
        hints.entrypoint.as_ref().is_some_and(|it| it.contains(':') || it.ends_with(".py"));
    let chosen = hints.language.or(names_python_object.then_some(Language::Python));
    // A language with a manifest goes first, since a project may have stray scripts in another.
    let (with_manifest, without_manifest): (Vec<_>, Vec<_>) = match chosen {
        Some(language) => (vec![language], Vec::new()),
        None => {
            let present = LANGUAGES.into_iter().filter(|language| has_code(sources, *language));
            present.partition(|language| has_manifest(sources, *language))
        }
    };

    for languages in [with_manifest, without_manifest] {
        if let Some(recipe) = in_one_of(sources, hints, &languages)? {
            return Ok(recipe);
        }
    }
    ensure!(hints.entrypoint.is_none(), "can't tell what language --entrypoint is in; give --language");
    if let Some(recipe) = executable(sources) {
        return Ok(recipe);
    }
    node::check_start_is_deployed(sources)?;
    Err(python::obstacle(sources).map_or_else(|| unrecognized(sources), anyhow::Error::msg))
}

fn in_one_of(sources: &Sources, hints: &Hints, languages: &[Language]) -> Result<Option<Recipe>> {
    let mut findings = Vec::new();
    for language in languages {
        if let Some(finding) = in_language(sources, hints, *language, None).transpose() {
            findings.push((language, finding));
        }
    }
    if findings.len() > 1 {
        let describe = |(language, finding): (_, Result<Recipe>)| {
            finding.map_or_else(|_| format!("{language} code"), |recipe| recipe.description)
        };
        let descriptions: Vec<_> = findings.into_iter().map(describe).collect();
        bail!(ambiguity("things to run", &descriptions, "--language"));
    }
    findings.pop().map(|(_, finding)| finding).transpose()
}

/// A program that is ready to run, which the server environment finds by itself.
fn executable(sources: &Sources) -> Option<Recipe> {
    let name = if sources.is_single_file { sources.names().next()? } else { "server" };
    sources.is_executable(name).then(|| Recipe::server(Language::Other, "", &format!("./{name}")))
}

fn unrecognized(sources: &Sources) -> anyhow::Error {
    let mut seen: Vec<_> = sources.names().filter_map(|name| name.split_inclusive('/').next()).collect();
    seen.dedup();
    if seen.len() > MAX_LISTED_FILES {
        seen.truncate(MAX_LISTED_FILES);
        seen.push("and more");
    }
    anyhow!(
        "found no application, handler or Procfile in {}; name the application with --entrypoint, or give \
         the command that starts its server with --command",
        seen.join(", ")
    )
}
