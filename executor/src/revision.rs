//! A revision: a function's code and spec, without the secrets that it gets when it runs.

use std::sync::Arc;

use fissile_resources::{Function, FunctionRevision, FunctionRevisionSpec, Package, Resource};

use crate::{Fingerprint, Name};

#[derive(Clone, Debug)]
pub(crate) struct Revision {
    /// Counts from 1.
    pub(crate) sequence: i64,
    /// The revision that a rollback has brought back as this one, or 0.
    pub(crate) restores: i64,
    /// Whether an instance of it had ever loaded when this was made.
    pub(crate) has_loaded: bool,
    /// Only its identity, spec and annotations count.
    pub(crate) function: Arc<Function>,
    /// `None` for a container function.
    pub(crate) package: Option<Arc<Package>>,
    /// Of the code in that package.
    pub(crate) code: Fingerprint,
}

/// The revision that a function has begun to serve, or has just loaded for the first time.
#[derive(Debug)]
pub(crate) struct ServingRevision {
    pub(crate) function: Name,
    pub(crate) revision: Arc<Revision>,
    pub(crate) has_loaded: bool,
}

impl Revision {
    /// Whether both would run the same code in the same way.
    pub(crate) fn has_same_content(&self, other: &Self) -> bool {
        let comparable_spec = |function: &Function| {
            let mut spec = function.spec.clone();
            spec.versioning = None;
            spec.state = None;
            spec.package.package_ref.resource_version.clear();
            spec
        };
        let has_same_settings = Arc::ptr_eq(&self.function, &other.function)
            || (comparable_spec(&self.function) == comparable_spec(&other.function)
                && self.function.setting_annotations() == other.function.setting_annotations());
        self.code == other.code && has_same_settings
    }

    /// The object that keeps this revision in the store.
    pub(crate) fn to_record(&self) -> FunctionRevision {
        let function = &*self.function;
        let mut annotations = function.setting_annotations();
        for key in [Function::PACKAGE_WRITE, Function::RESTORES] {
            if let Some(value) = function.annotation(key) {
                annotations.insert(key.into(), value.into());
            }
        }

        let mut spec = FunctionRevisionSpec {
            function_name: function.name().into(),
            function_uid: function.uid().into(),
            sequence: self.sequence,
            restores: self.restores,
            loaded: self.has_loaded,
            snapshot: function.spec.clone(),
            annotations,
            ..FunctionRevisionSpec::default()
        };
        spec.snapshot.versioning = None;
        if let Some(package) = &self.package {
            let mut package_spec = package.spec.clone();
            if !package.build_status().is_runnable() {
                // The deployment archive comes from an earlier source, which is no longer known.
                package_spec.source = Default::default();
            }
            spec.package = Some(package_spec);
        }

        let name = FunctionRevision::name_for(function.name(), function.uid(), self.sequence);
        let mut metadata = function.dependent_metadata(&name);
        if let Some(file_name) = self.package.as_deref().and_then(Package::file_name) {
            metadata.annotations.get_or_insert_default().insert(Package::FILE_NAME.into(), file_name.into());
        }
        FunctionRevision { metadata, spec, ..FunctionRevision::default() }
    }
}
