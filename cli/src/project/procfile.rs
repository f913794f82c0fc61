//! The processes of a Procfile.

use anyhow::Result;

use super::{command_line::CommandLine, sources::Sources};

#[derive(Default)]
pub(super) struct Procfile {
    pub(super) web: Option<CommandLine>,
    /// The names of the rest, such as `release` and `worker`.
    pub(super) others: Vec<String>,
}

impl Procfile {
    /// Empty if the project has none.
    pub(super) fn read(sources: &Sources) -> Result<Self> {
        let text = sources.manifest("Procfile")?.unwrap_or_default();
        let mut procfile = Self::default();
        for (name, command) in text.lines().filter_map(|line| line.split_once(':')) {
            let name = name.trim();
            let command = command.trim();
            if command.is_empty() || name.starts_with('#') {
                continue;
            }
            if name == "web" {
                procfile.web.get_or_insert_with(|| CommandLine::new(command));
            } else {
                procfile.others.push(name.to_owned());
            }
        }
        Ok(procfile)
    }
}
