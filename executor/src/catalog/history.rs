//! The revision that each function serves, and the numbering of the one that would follow it.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_resources::{BuildStatus, Function, FunctionRevision, Package, Resource};

use super::code::{Code, package_write_of};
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
        let package = record.spec.package.as_ref().map(|spec| {
            let mut package = Package::named(record.namespace(), &function.spec.package.package_ref.name);
            package.spec = spec.clone();
            package.status.build_status = BuildStatus::Succeeded.as_str().into();
            Arc::new(package)
        });
        let revision = Revision {
            sequence: record.spec.sequence,
            restores: record.spec.restores,
            has_loaded: record.spec.loaded,
            code: Code::of_stored(package.as_ref(), &function).fingerprint,
            package_write: String::new(),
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
        let same_as_before = self.serving(&name, &revision.function).filter(|before| {
            before.sequence == revision.sequence
                && before.restores == revision.restores
                && before.has_same_content(&revision)
        });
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
        package_write: package.as_deref().map(package_write_of).unwrap_or_default(),
        package,
        code: code.fingerprint,
    };
    let Some(serving) = serving else { return next };

    let new_annotation =
        |key| function.annotation(key).filter(|value| serving.function.annotation(key) != Some(value));
    let restores = new_annotation(Function::RESTORES).and_then(|value| value.split('/').next()?.parse().ok());
    let is_unchanged = next.has_same_content(serving);
    // A client that writes a package and then its function can be overtaken: the new code may serve, with
    // the old spec, before the second write arrives. That write then completes the revision. If it began
    // another, a rollback would return to a mixture that nobody has deployed.
    let completes_serving = next.code == serving.code
        && new_annotation(Function::PACKAGE_WRITE) == Some(serving.package_write.as_str());

    if is_unchanged || completes_serving {
        next.sequence = serving.sequence;
        next.restores = restores.filter(|_| completes_serving).unwrap_or(serving.restores);
        next.has_loaded = is_unchanged && serving.has_loaded;
        next.package_write.clone_from(&serving.package_write);
    } else {
        next.sequence = serving.sequence + 1;
        next.restores = restores.unwrap_or(0);
    }
    next
}
