//! The files from which the Go builder downloads a server's modules.

use std::collections::BTreeMap;

use super::InstallPlan;
use super::source_files::{SourceFiles, text};

const GO_MOD: &str = "go.mod";
const GO_SUM: &str = "go.sum";

pub(super) fn plan(files: &SourceFiles) -> Option<InstallPlan> {
    let module = files.read(GO_MOD)?;
    let sums = files.read(GO_SUM)?;
    if files.has("vendor") || text(&module).lines().any(replaces_with_folder) {
        return None;
    }

    Some(InstallPlan {
        folder: files.folder.clone(),
        listed_in: GO_MOD,
        manifests: BTreeMap::from([(GO_MOD.to_owned(), module), (GO_SUM.to_owned(), sums)]),
        arguments: &["--download"],
        needs_build: true,
    })
}

fn replaces_with_folder(line: &str) -> bool {
    let Some((_, replacement)) = line.split_once("=>") else { return false };
    replacement.trim_start_matches([' ', '\t', '"']).starts_with(['.', '/'])
}
