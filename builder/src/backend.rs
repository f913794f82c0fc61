//! Where builds run, and what is the same in every such place.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fissile_resources::{Environment, Package};
use fissile_storage::Digest;

use crate::BuildLog;

/// Commands run without a shell, so these would not do what their author meant.
const SHELL_SYNTAX: [char; 11] = [';', '|', '&', '`', '$', '(', ')', '<', '>', '\n', '\r'];
/// For a package and an environment that name no command.
const DEFAULT_COMMAND: &str = "/build";
/// The names of a builder image's own command.
const STOCK_COMMANDS: [&str; 3] = ["build", "/build", "/usr/local/bin/build"];
const RANDOM_SUFFIX_LENGTH: usize = 6;

/// Runs builds.
#[async_trait]
pub trait BuildBackend: Send + Sync + 'static {
    /// Called once, before any build. Removes what an earlier daemon's builds left behind.
    async fn open(&self) {}

    /// Changes with the tools that build for this environment, where its builder image doesn't settle them.
    async fn toolchain_identity(
        &self,
        _environment: &Environment,
        _log: &BuildLog,
    ) -> Result<String, BuildError> {
        Ok(String::new())
    }

    /// Builds, and stores the result. Dropping the future ends the build and removes its files.
    async fn build(&self, request: &BuildRequest, log: &BuildLog) -> Result<Digest, BuildError>;
}

/// One attempt at a build.
#[derive(Debug)]
#[non_exhaustive]
pub struct BuildRequest {
    /// What to build.
    pub package: Package,
    /// What to build it with.
    pub environment: Arc<Environment>,
    /// The program and its arguments. Never empty.
    pub command: Vec<String>,
    /// The file name of `SRC_PKG`.
    pub source_file_name: String,
    /// The file name of `DEPLOY_PKG`.
    pub result_file_name: String,
    /// How long it may take. The caller enforces this for as long as it runs itself.
    pub time_limit: Duration,
}

impl BuildRequest {
    pub(crate) fn new(
        package: Package,
        environment: Arc<Environment>,
        time_limit: Duration,
    ) -> Result<Self, BuildError> {
        if !environment.spec.has_builder() {
            return Err(BuildError::Build(format!(
                "environment {:?} can't build: it needs a builder image, and version 2 or later",
                package.spec.environment.name
            )));
        }

        let command = build_command(&package, &environment)?;
        let source_file_name = format!("source-{}", random_suffix());
        let result_file_name = format!("{source_file_name}-{}", random_suffix());
        Ok(Self { package, environment, command, source_file_name, result_file_name, time_limit })
    }

    /// The variables `SRC_PKG` and `DEPLOY_PKG`, for a build that sees its files in `folder`.
    pub(crate) fn path_variables(&self, folder: &str) -> [(&'static str, String); 2] {
        [
            ("SRC_PKG", format!("{folder}/{}", self.source_file_name)),
            ("DEPLOY_PKG", format!("{folder}/{}", self.result_file_name)),
        ]
    }
}

/// Why a build gave no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The package or its environment is at fault.
    #[error("{0}")]
    Build(String),
    /// The platform is at fault, and another attempt may work.
    #[error("{0}")]
    Platform(String),
}

impl BuildError {
    pub(crate) fn not_stored(error: fissile_storage::Error) -> Self {
        Self::Platform(format!("the result can't be stored: {error}"))
    }

    pub(crate) fn exited(request: &BuildRequest, code: i32) -> Self {
        Self::Build(format!("`{}` exited with code {code}", request.command.join(" ")))
    }
}

/// The package's command, or else the environment's, split into words.
fn build_command(package: &Package, environment: &Environment) -> Result<Vec<String>, BuildError> {
    let choices = [package.spec.build_command.trim(), environment.spec.builder.command.trim()];
    let line = choices.into_iter().find(|line| !line.is_empty()).unwrap_or(DEFAULT_COMMAND);

    if let Some(found) = line.chars().find(|character| SHELL_SYNTAX.contains(character)) {
        return Err(BuildError::Build(format!(
            "the build command {line:?} holds {found:?}, but no shell reads it; move it to a script"
        )));
    }
    Ok(line.split_whitespace().map(String::from).collect())
}

pub(crate) fn is_stock_command(program: &str) -> bool {
    STOCK_COMMANDS.contains(&program)
}

/// The command line that runs a build command through `launch.sh`, in a process and in a pod alike.
pub(crate) fn launch_command(command: &[String]) -> Vec<String> {
    // The word after the script becomes its `$0`.
    let shell = ["/bin/sh", "-c", include_str!("launch.sh"), "builder"];
    let mut words = Vec::from(shell.map(String::from));
    words.extend_from_slice(command);
    words
}

fn random_suffix() -> String {
    std::iter::repeat_with(fastrand::lowercase).take(RANDOM_SUFFIX_LENGTH).collect()
}
