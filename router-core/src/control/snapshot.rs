//! What a snapshot mentions. A router removes everything else.

use std::collections::HashSet;

use super::change::Change;
use crate::shared::function_name::FunctionName;

#[derive(Default)]
pub(super) struct SnapshotContents<'a> {
    pub(super) functions: HashSet<&'a FunctionName>,
    pub(super) aliases: HashSet<&'a FunctionName>,
    pub(super) routes: HashSet<&'a str>,
    pub(super) endpoints: HashSet<&'a str>,
    pub(super) failures: HashSet<&'a FunctionName>,
}

impl<'a> SnapshotContents<'a> {
    pub(super) fn of(snapshot: &'a [Change]) -> Self {
        let mut contents = Self::default();
        for change in snapshot {
            match change {
                Change::PutFunction(spec) => _ = contents.functions.insert(&spec.name),
                Change::PutAlias(spec) => _ = contents.aliases.insert(&spec.name),
                Change::PutRoute(spec) => _ = contents.routes.insert(&spec.id),
                Change::PutEndpoint(spec) => _ = contents.endpoints.insert(&spec.id),
                Change::SetFailure(name, _) => _ = contents.failures.insert(name),
                Change::RemoveFunction(_)
                | Change::RemoveAlias(_)
                | Change::RemoveRoute(_)
                | Change::DrainEndpoint(_)
                | Change::CloseStreams(_) => {}
            }
        }
        contents
    }
}
