//! Finds a Go project's program, or its Fission handler.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::Result;
use fissile_environments::Runtime;
use regex::Regex;

use super::{
    recipe::{HANDLER_REQUESTS, Hints, Language, Recipe, ambiguity},
    sources::{Sources, pattern},
};

pub(super) const MANIFEST: &str = "go.mod";
const SERVER_BUILD: &str = "build --server";

static MAIN_FUNCTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^func +main *\( *\)"));
static HANDLER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^func +([A-Z][A-Za-z0-9_]*) *\([^)]*http\.ResponseWriter"));

pub(super) fn recognize(sources: &Sources, hints: &Hints) -> Result<Option<Recipe>> {
    let mut programs = BTreeSet::new();
    let mut handlers = Vec::new();
    for file in sources.searchable(&["go"]) {
        let code = sources.text(file);
        // A generator that is run by hand has this constraint.
        if code.contains("//go:build ignore") {
            continue;
        }
        let folder = file.rsplit_once('/').map(|(folder, _)| folder);
        if MAIN_FUNCTION.is_match(&code) {
            programs.insert(folder.map_or(".".to_owned(), |folder| format!("./{folder}")));
        }
        if folder.is_none() {
            handlers.extend(HANDLER.captures_iter(&code).map(|found| found[1].to_owned()));
        }
    }

    let recipe = match &hints.entrypoint {
        Some(entrypoint) if hints.command.is_none() => Some(handler(entrypoint)),
        _ if !programs.is_empty() => Some(server(Vec::from_iter(programs), hints)?),
        _ => choose_handler(&handlers)?.map(handler),
    };
    Ok(recipe.map(|recipe| Recipe { builder: Some(Runtime::Go), ..recipe }))
}

fn server(programs: Vec<String>, hints: &Hints) -> Result<Recipe> {
    let build_command = match (&hints.build_command, &programs[..]) {
        (Some(command), _) => command.clone(),
        (None, [first, ..]) if first == "." => SERVER_BUILD.to_owned(),
        (None, [only]) => format!("{SERVER_BUILD} {only}"),
        (None, _) => return Err(ambiguity("Go programs", &programs, "--buildcmd 'build --server PACKAGE'")),
    };
    // The command is spelt out, since a Procfile would name the program that another platform builds.
    let command = hints.command.as_deref().unwrap_or("./server");
    let description = "a Go server, which must listen on $PORT".to_owned();
    Ok(Recipe { build_command, ..Recipe::new(Language::Go, Runtime::Server, command, description) })
}

fn choose_handler(handlers: &[String]) -> Result<Option<&str>> {
    match handlers {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        _ if handlers.iter().any(|name| name == "Handler") => Ok(Some("Handler")),
        _ => Err(ambiguity("Go handlers", handlers, "--entrypoint")),
    }
}

fn handler(entrypoint: &str) -> Recipe {
    let recipe = Recipe::new(Language::Go, Runtime::Go, entrypoint, format!("a Go handler at {entrypoint}"));
    Recipe { requests_per_pod: HANDLER_REQUESTS, ..recipe }
}
