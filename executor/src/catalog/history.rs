//! The revision that each function serves, and the numbering of the one that would follow it.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_resources::{BuildStatus, Function, FunctionRevision, Resource};

use super::code::Code;
use crate::Name;
use crate::revision::{Revision, ServingRevision};

#[derive(Default)]
pub(super) struct History {
    serving: HashMap<Name, Arc<Revision>>,
}

impl History {
    /// Takes in the newest record of a function, which an earlier daemon has written.
    pub(super) fn restore(&mut self, record: &FunctionRevision) {
        let function = function_of(record);
        let package = record.package().map(|mut package| {
            package.status.build_status = BuildStatus::Succeeded.as_str().into();
            Arc::new(package)
        });
        let revision = Revision {
            sequence: record.spec.sequence,
            restores: record.spec.restores,
            has_loaded: record.spec.loaded,
            code: Code::of_stored(package.as_ref(), &function).fingerprint,
            function: Arc::new(function),
            package,
        };
        self.serving.insert(Name::of(&*revision.function), Arc::new(revision));
    }

    /// The revision that this function serves. An earlier function of the same name has left it none.
    pub(super) fn serving(&self, name: &Name, function: &Function) -> Option<&Arc<Revision>> {
        self.serving.get(name).filter(|revision| revision.function.uid() == function.uid())
    }

    pub(super) fn forget(&mut self, name: &Name) {
        self.serving.remove(name);
    }

    /// Records what a function serves. Returns the revision if its record must be written.
    pub(super) fn set_serving(&mut self, serving: ServingRevision) -> Option<Arc<Revision>> {
        let ServingRevision { function: name, mut revision, has_loaded } = serving;
        let same_as_before =
            self.serving(&name, &revision.function).filter(|before| before.sequence == revision.sequence);
        let had_loaded = same_as_before.map(|before| before.has_loaded);

        let has_loaded = has_loaded || had_loaded == Some(true);
        if revision.has_loaded != has_loaded {
            Arc::make_mut(&mut revision).has_loaded = has_loaded;
        }
        self.serving.insert(name, revision.clone());
        (had_loaded != Some(has_loaded)).then_some(revision)
    }
}

/// The function as it was in a revision.
pub(super) fn function_of(record: &FunctionRevision) -> Function {
    let mut function = Function::named(record.namespace(), &record.spec.function_name);
    function.metadata.uid = Some(record.spec.function_uid.clone());
    function.metadata.annotations = Some(record.spec.annotations.clone());
    function.spec = record.spec.snapshot.clone();
    function
}

/// The revision that a function's present spec and `code` make. It is the serving one if nothing that
/// counts has changed.
pub(super) fn next_revision(serving: Option<&Revision>, function: &Arc<Function>, code: &Code) -> Revision {
    let package = code.is_packaged().then(|| code.package.clone());
    let mut next = Revision {
        sequence: 1,
        restores: 0,
        has_loaded: false,
        function: function.clone(),
        package,
        code: code.fingerprint,
    };
    let Some(serving) = serving else { return next };

    if next.has_same_content(serving) {
        next.sequence = serving.sequence;
        next.restores = serving.restores;
        next.has_loaded = serving.has_loaded;
    } else {
        // The annotation stays on the function after its rollback, so only a new value counts.
        let mark = function.annotation(Function::RESTORES);
        let new_mark = mark.filter(|_| mark != serving.function.annotation(Function::RESTORES));
        next.sequence = serving.sequence + 1;
        next.restores = new_mark.and_then(|mark| mark.split('/').next()?.parse().ok()).unwrap_or(0);
    }
    next
}
