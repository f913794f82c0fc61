//! How to build and run a project, and what the user has said about that.

use std::{collections::BTreeMap, fmt};

use anyhow::anyhow;
use fissile_environments::Runtime;
use serde::{Deserialize, Serialize};

/// For an event loop, or a server with threads of its own.
pub(super) const CONCURRENT_REQUESTS: i64 = 100;
/// For an application that can't have a second instance. Each open WebSocket counts as a request.
pub(super) const ONLY_INSTANCE_REQUESTS: i64 = 10_000;
/// Each request to a WSGI application takes a thread.
pub(super) const THREADED_REQUESTS: i64 = 8;
/// Fission's handlers may count on being alone.
pub(super) const HANDLER_REQUESTS: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Language {
    Python,
    Node,
    Go,
    /// Anything else, which a command starts
    Other,
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Python => "Python",
            Self::Node => "Node.js",
            Self::Go => "Go",
            Self::Other => "another language",
        })
    }
}

/// What the user has settled with flags.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Hints {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) language: Option<Language>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) entrypoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) build_command: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Recipe {
    pub(crate) language: Language,
    /// Such as `a Flask application at app:app`.
    pub(crate) description: String,
    pub(crate) runtime: Runtime,
    /// Whose builder it needs. `None` if it runs as it is.
    pub(crate) builder: Option<Runtime>,
    /// Empty for the environment's.
    pub(crate) build_command: String,
    pub(crate) entrypoint: String,
    pub(crate) requests_per_pod: i64,
    /// `None` if it can have any number.
    pub(crate) max_instances: Option<i64>,
    /// Those that its start command sets, if a runtime takes the place of that command.
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) has_django_static_files: bool,
    /// What else the user should know of it.
    pub(crate) notes: Vec<String>,
}

impl Recipe {
    /// A project that needs no build.
    pub(super) fn new(language: Language, runtime: Runtime, entrypoint: &str, description: String) -> Self {
        Self {
            language,
            description,
            runtime,
            builder: None,
            build_command: String::new(),
            entrypoint: entrypoint.to_owned(),
            requests_per_pod: CONCURRENT_REQUESTS,
            max_instances: None,
            variables: BTreeMap::new(),
            has_django_static_files: false,
            notes: Vec::new(),
        }
    }

    /// `entrypoint` is empty if the server environment finds `command` by itself.
    pub(super) fn server(language: Language, entrypoint: &str, command: &str) -> Self {
        let description = format!("a server that `{command}` starts, which must listen on $PORT");
        Self::new(language, Runtime::Server, entrypoint, description)
    }

    /// Whether a single file goes into a zip, because a command refers to it by its name.
    pub(crate) fn needs_file_names(&self) -> bool {
        self.runtime == Runtime::Server && self.language != Language::Go && !self.entrypoint.is_empty()
    }
}

/// The error for a project that has several `things`. `flag` chooses one.
pub(super) fn ambiguity(things: &str, candidates: &[String], flag: &str) -> anyhow::Error {
    const MAX_LISTED: usize = 8;

    let listed = candidates[..candidates.len().min(MAX_LISTED)].join(", ");
    anyhow!("found {} {things}: {listed}; choose one with {flag}", candidates.len())
}
