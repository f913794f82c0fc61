//! Finds the command line that starts a package's server.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::permissions::{self, is_program};
use super::procfile::{self, ProcfileError};
use crate::native::load_request::LoadRequest;
use crate::native::package;
use crate::native::variables::{self, Variables};
use crate::shell_quote::shell_quote;

/// What the Go builder makes. It uses the second if the source has a folder named `server`.
const DEFAULT_EXECUTABLES: [&str; 2] = ["./server", "./server/server"];
/// The name of a single file whose own name isn't known.
const DEFAULT_FILE_NAME: &str = "server";

#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error(
        "nothing says how to start the server: give its command as the function's entry point, or add a \
         Procfile with a line such as `web: ruby app.rb`; the package holds: {found}"
    )]
    NoCommand { found: String },
    #[error(transparent)]
    Procfile(#[from] ProcfileError),
    #[error("the package can't be prepared: {0}")]
    Prepare(#[from] io::Error),
}

pub(super) struct ServerCommand {
    /// For `sh -c`.
    pub(super) line: String,
    folder: PathBuf,
    /// The names in the folder, for an error.
    pub(super) listing: String,
    variables: Variables,
}

impl ServerCommand {
    /// Also makes the package's programs runnable.
    pub(super) fn find(request: &LoadRequest) -> Result<Self, CommandError> {
        let package = std::path::absolute(&request.package)?;
        let folder;
        let names;
        if package.is_dir() {
            folder = without_wrapper(package, &request.entry_point)?;
            names = package::visible_names(&folder)?;
        } else {
            let name = request.file_name.as_deref().unwrap_or(DEFAULT_FILE_NAME);
            let mut named = package::add_name(&package, name)?;
            named.pop();
            names = vec![name.to_owned()];
            folder = named;
        }

        let line = match request.entry_point.trim() {
            "" => default_line(&folder, &names)?,
            entry_point => entry_point.to_owned(),
        };
        permissions::make_programs_runnable(&folder, &names, words_of(&line));
        Ok(Self { line, folder, listing: package::list_in_error(&names), variables: request.all_variables() })
    }

    /// The value that the command will find in a variable.
    pub(super) fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(name).map(OsString::from).or_else(|| std::env::var_os(name))
    }

    pub(super) fn listening_on(&self, port: u16) -> Command {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.line).current_dir(&self.folder).envs(&self.variables);
        command.env("PATH", variables::search_path(&self.variables, &self.folder));
        command.env("PORT", port.to_string());
        // A function may have a `HOST` of its own, such as its database's.
        if self.variable("HOST").is_none() {
            command.env("HOST", "127.0.0.1");
        }
        command
    }
}

/// `--deploy shop` packs the folder `shop` itself, and the command is meant to run inside it. The platform
/// removes such a wrapper only if the entry point is a file's or a module's name.
fn without_wrapper(package: PathBuf, command_line: &str) -> io::Result<PathBuf> {
    let [only_name] = &package::visible_names(&package)?[..] else { return Ok(package) };
    let wrapper = package.join(only_name);
    let is_named_from_outside =
        words_of(command_line).any(|word| package.join(word).exists() && !wrapper.join(word).exists());
    Ok(if wrapper.is_dir() && !is_named_from_outside { wrapper } else { package })
}

/// The parts of a command line that may be paths. It is no shell parser, and splits inside quotes too.
fn words_of(command_line: &str) -> impl Iterator<Item = &str> {
    command_line.split(|character: char| character.is_whitespace() || ";&|()'\"".contains(character))
}

/// The command line of a function that has no entry point. With `exec`, no shell stays behind.
fn default_line(folder: &Path, names: &[String]) -> Result<String, CommandError> {
    if let Some(line) = procfile::web_command(folder)? {
        return Ok(line);
    }
    if let Some(executable) = DEFAULT_EXECUTABLES.into_iter().find(|name| is_program(&folder.join(name))) {
        return Ok(format!("exec {executable}"));
    }
    if let [only_name] = names
        && is_program(&folder.join(only_name))
    {
        let quoted = shell_quote(&Path::new(".").join(only_name));
        return Ok(format!("exec {}", String::from_utf8_lossy(&quoted)));
    }
    Err(CommandError::NoCommand { found: package::list_in_error(names) })
}
