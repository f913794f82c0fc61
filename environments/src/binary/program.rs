//! Finds a package's program and works out how to run it, whatever its permissions or line ends.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use tempfile::TempPath;
use tokio::process::Command;

use super::shell::{self, CommandLine};
use crate::native::load_request::LoadRequest;
use crate::native::package::{self, is_native_executable, visible_names, without_windows_marks};
use crate::native::variables::{self, Variables};
use crate::shell_quote::shell_quote;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error("the package has no file {wanted:?}; it holds: {found}")]
    NoSuchFile { wanted: String, found: String },
    #[error("the function needs an entry point to say which file to run; the package holds: {found}")]
    NoEntryPoint { found: String },
    #[error("the function's program can't be prepared: {0}")]
    Prepare(#[from] io::Error),
}

pub(super) struct Program {
    command_line: CommandLine,
    /// The value of `PATH`, which ends with the package's folder.
    search_path: OsString,
    variables: Variables,
    /// A corrected copy of the file, which is deleted with the program. Packages may be shared or
    /// read-only, so they are never edited.
    _corrected_copy: Option<TempPath>,
}

impl Program {
    pub(super) fn load(request: &LoadRequest) -> Result<Self, LoadError> {
        let package = request.package.as_path();
        let folder;
        let file;
        if package.is_dir() {
            folder = package;
            file = find_entry_file(package, &request.entry_point)?;
        } else {
            folder = package.parent().unwrap_or(package);
            // The name only serves error messages, so a folder that is read-only or has it already is no fault.
            let named = request.file_name.as_ref().and_then(|name| package::add_name(package, name).ok());
            file = named.unwrap_or_else(|| package.to_owned());
        }

        let variables = request.all_variables();
        let search_path = variables::search_path(&variables, folder);
        if is_native_executable(&file)? {
            Ok(Self::native(&file, search_path, variables)?)
        } else {
            Ok(Self::script(&file, search_path, variables)?)
        }
    }

    /// An executable that has lost its permissions, as in some archives, is run from a copy.
    fn native(file: &Path, search_path: OsString, variables: Variables) -> io::Result<Self> {
        let copy =
            if package::may_execute(file) { None } else { Some(write_executable_copy(File::open(file)?)?) };

        let executable = copy.as_deref().unwrap_or(file).to_owned();
        let command_line = CommandLine { executable, args: Vec::new() };
        Ok(Self { command_line, search_path, variables, _corrected_copy: copy })
    }

    /// A script that was saved on Windows is run from a corrected copy.
    fn script(file: &Path, search_path: OsString, variables: Variables) -> io::Result<Self> {
        let original = fs::read(file)?;
        let corrected = without_windows_marks(&original);
        let mut command_line = interpreter_of(&corrected);
        let copy = if corrected == original { None } else { Some(write_executable_copy(&corrected[..])?) };

        let prelude = shell::prelude(&command_line.executable);
        if shell::is_shell(&command_line.executable) && (copy.is_some() || prelude.is_some()) {
            // With `sh -c <commands> <file>`, `$0` is the original file even if a copy is what runs, so
            // the script still finds its neighbours.
            let commands = commands_that_source(prelude, copy.as_deref());
            command_line.args.extend(["-c".into(), commands, file.into()]);
        } else {
            command_line.args.push(copy.as_deref().unwrap_or(file).into());
        }
        Ok(Self { command_line, search_path, variables, _corrected_copy: copy })
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.command_line.executable);
        command.args(&self.command_line.args).envs(&self.variables).env("PATH", &self.search_path);
        command
    }

    pub(super) fn has_variable(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }
}

/// The entry point's file. A package of one file needs no entry point.
fn find_entry_file(package: &Path, entry_point: &str) -> Result<PathBuf, LoadError> {
    let names = visible_names(package)?;
    let wanted = match &names[..] {
        [only_name] if entry_point.is_empty() => only_name,
        _ => entry_point.trim_start_matches('/'),
    };

    let file = package.join(wanted);
    let may_leave_package = Path::new(wanted).components().any(|part| part == Component::ParentDir);
    if file.is_file() && !may_leave_package {
        return Ok(file);
    }

    let found = package::list_in_error(&names);
    if entry_point.is_empty() {
        Err(LoadError::NoEntryPoint { found })
    } else {
        Err(LoadError::NoSuchFile { wanted: entry_point.into(), found })
    }
}

/// What the `#!` line names if that exists here, or else the shell that stands for Fission's `/bin/sh`.
fn interpreter_of(script: &[u8]) -> CommandLine {
    let script = String::from_utf8_lossy(script);
    let first_line = script.lines().next().unwrap_or_default();
    let shebang = first_line.strip_prefix("#!").unwrap_or_default();
    let words: Vec<_> = shebang.split_whitespace().collect();

    match &words[..] {
        ["/bin/sh" | "/usr/bin/sh", options @ ..] | ["/usr/bin/env", "sh", options @ ..] => {
            shell::for_script(&script, options)
        }
        [executable, args @ ..] if Path::new(executable).is_file() => {
            CommandLine { executable: executable.into(), args: args.iter().map(OsString::from).collect() }
        }
        _ => shell::for_script(&script, &[]),
    }
}

/// Shell commands that run the prelude, and then the script: its corrected copy, or else `$0`.
fn commands_that_source(prelude: Option<&str>, corrected_copy: Option<&Path>) -> OsString {
    let mut commands = OsString::from(prelude.unwrap_or_default());
    match corrected_copy {
        Some(copy) => {
            commands.push(". ");
            commands.push(OsString::from_vec(shell_quote(copy)));
        }
        None => commands.push(r#". "$0""#),
    }
    commands
}

fn write_executable_copy(mut content: impl Read) -> io::Result<TempPath> {
    let mut copy = tempfile::Builder::new().prefix("fissile-function-").tempfile()?;
    io::copy(&mut content, &mut copy)?;
    copy.flush()?;
    copy.as_file().set_permissions(fs::Permissions::from_mode(0o700))?;
    // This closes the file. Linux refuses to run one that is open for writing.
    Ok(copy.into_temp_path())
}
