//! What functions refer to, as the catalog last heard of it.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_resources::{ConfigMap, Package, Secret, Tenancy};

use super::fingerprint;
use crate::variables::{self, Container, Source, Variables};
use crate::{EnvironmentPlan, Fault, Files, Fingerprint, Name};

#[derive(Default)]
pub(super) struct Objects {
    pub(super) environments: HashMap<Name, Arc<EnvironmentPlan>>,
    pub(super) packages: HashMap<Name, KnownPackage>,
    /// Only those that something refers to.
    pub(super) secrets: HashMap<Name, SourceData>,
    /// Only those that something refers to.
    pub(super) configmaps: HashMap<Name, SourceData>,
    pub(super) tenancy: Arc<Tenancy>,
}

impl Objects {
    pub(super) fn source(&self, source: Source, name: &Name) -> Option<&SourceData> {
        match source {
            Source::Secret => self.secrets.get(name),
            Source::ConfigMap => self.configmaps.get(name),
        }
    }

    /// A container's variables, from the secrets and configmaps in its owner's namespace.
    pub(super) fn variables(&self, owner: &Name, container: &Container<'_>) -> Result<Variables, Fault> {
        container.variables(|source, name| {
            let data = self.source(source, &owner.sibling(name))?;
            Some(&data.variables)
        })
    }
}

pub(super) struct KnownPackage {
    pub(super) resource: Arc<Package>,
    /// Of its deployment archive.
    pub(super) fingerprint: Fingerprint,
}

impl KnownPackage {
    pub(super) fn new(package: Arc<Package>) -> Self {
        Self { fingerprint: fingerprint::of_archive(&package.spec.deployment), resource: package }
    }
}

/// The keys and values of a secret or a configmap.
pub(super) struct SourceData {
    pub(super) entries: Files,
    /// Those of them that can become variables.
    pub(super) variables: Files,
    pub(super) fingerprint: Fingerprint,
}

impl SourceData {
    pub(super) fn of_secret(secret: &Secret) -> Self {
        Self::new(variables::entries_of_secret(secret), Files::new())
    }

    pub(super) fn of_configmap(configmap: &ConfigMap) -> Self {
        let text = variables::entries_of_configmap(configmap);
        let binary =
            configmap.binary_data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone().into()));
        Self::new(text, binary.collect())
    }

    fn new(variables: Files, files_only: Files) -> Self {
        let mut entries = variables.clone();
        entries.extend(files_only);
        let fingerprint = fingerprint::of_entries(&entries);
        Self { entries, variables, fingerprint }
    }
}
