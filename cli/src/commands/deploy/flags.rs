//! The flags that `fissile deploy` and `fissile dev` share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::{
    arguments::values,
    commands::function::ExecutionFlags,
    project::{Hints, Language, ProjectFiles},
};

const MAX_NAME_BYTES: usize = 63;

#[derive(Args)]
pub(crate) struct ProjectFlags {
    /// The project's folder, or a single file
    #[arg(value_name = "DIR", default_value = ".")]
    pub(crate) path: PathBuf,
    /// The function's name [default: the folder's or the file's]
    #[arg(long)]
    name: Option<String>,
    /// Serve it under this path [default: /NAME, or / with --host]
    #[arg(long, value_name = "PATH")]
    pub(super) prefix: Option<String>,
    /// Serve it only for this host
    #[arg(long, value_name = "HOST")]
    pub(super) host: Option<String>,
    /// The access policy that says who may call it
    #[arg(long = "access", value_name = "POLICY", value_parser = values::not_blank)]
    pub(super) access_policy: Option<String>,
    /// Take over a function of this name that came from somewhere else
    #[arg(short, long)]
    pub(super) force: bool,
    /// The project's language [default: what its files show]
    #[arg(long, value_enum)]
    language: Option<Language>,
    /// The application or the handler, such as shop.main:app or src/app [default: what its files show]
    #[arg(long, visible_alias = "entry", conflicts_with = "command")]
    entrypoint: Option<String>,
    /// The command that starts a server, which must listen on $PORT
    #[arg(long)]
    command: Option<String>,
    /// Replaces the build command
    #[arg(long = "buildcmd", value_name = "COMMAND")]
    pub(super) build_command: Option<String>,
    /// The environment that runs it, which is made if need be [default: one that suits it]
    #[arg(long = "env", visible_alias = "environment", value_name = "NAME")]
    pub(super) environment: Option<String>,
    /// The runtime's image [default: Fissile's, from the registry that the platform came from]
    #[arg(long)]
    pub(super) image: Option<String>,
    /// The builder's image [default: Fissile's, from the same registry]
    #[arg(long, value_name = "IMAGE")]
    pub(super) builder: Option<String>,
    #[command(flatten)]
    pub(super) settings: ExecutionFlags,
}

impl ProjectFlags {
    pub(super) fn function_name(&self, files: &ProjectFiles) -> Result<String> {
        if let Some(name) = &self.name {
            ensure!(
                fissile_resources::is_dns_label(name),
                "{name:?} is not a valid name: use up to {MAX_NAME_BYTES} lower-case letters, digits and hyphens"
            );
            return Ok(name.clone());
        }
        let own_name = files.single_file().map_or(files.root().file_name(), |file| file.file_stem());
        let own_name = own_name.unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let words = own_name.split(|character: char| !character.is_ascii_alphanumeric());
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        name.truncate(MAX_NAME_BYTES);
        ensure!(!name.is_empty(), "can't name a function after {own_name:?}; give --name");
        Ok(name.trim_end_matches('-').to_owned())
    }

    /// The hints of earlier deploys, with those of these flags over them. An empty value takes a hint back.
    pub(super) fn hints(&self, mut hints: Hints) -> Hints {
        let unless_empty = |flag: &Option<String>| flag.clone().filter(|value| !value.trim().is_empty());
        hints.language = self.language.or(hints.language);
        if self.sets_entrypoint() {
            hints.entrypoint = unless_empty(&self.entrypoint);
            hints.command = unless_empty(&self.command);
        }
        if self.build_command.is_some() {
            hints.build_command = unless_empty(&self.build_command);
        }
        hints
    }

    pub(super) fn sets_entrypoint(&self) -> bool {
        self.entrypoint.is_some() || self.command.is_some()
    }

    pub(super) fn sets_images(&self) -> bool {
        self.image.is_some() || self.builder.is_some()
    }

    pub(super) fn sets_route(&self) -> bool {
        self.prefix.is_some() || self.host.is_some() || self.access_policy.is_some()
    }
}
