//! What a function would be published as, and whether a version has that already.

use fissile_builder::current_build_status;
use fissile_resources::{
    BuildStatus, Environment, Error, ExecutorType, Function, FunctionSpec, FunctionVersion,
    FunctionVersionSpec, Package, Resource, Store, is_dns_label, timestamp_now,
};
use fissile_storage::Digest;

use super::error::PublishError;
use super::package_copy;

/// A function whose code is ready to be published.
pub(super) struct Draft {
    pub(super) function: Function,
    /// `None` for a container function.
    pub(super) package: Option<Package>,
    digest: String,
}

/// `None` for a container function.
pub(super) fn package_name(function: &Function) -> Option<&str> {
    let has_package = function.spec.executor() != ExecutorType::Container;
    has_package.then_some(&function.spec.package.package_ref.name)
}

impl Draft {
    pub(super) async fn read(store: &Store, namespace: &str, name: &str) -> Result<Self, PublishError> {
        // Clients write the package first, so this order never pairs a new spec with old code.
        let function: Function = store.get(namespace, name).await?;
        let package = match package_name(&function) {
            Some(package) => Some(store.get(namespace, package).await?),
            None => None,
        };
        Self::new(function, package)
    }

    pub(super) fn new(function: Function, package: Option<Package>) -> Result<Self, PublishError> {
        let digest = match (&package, package_name(&function)) {
            (Some(package), _) if package.awaits(&function) => {
                return Err(PublishError::HalfWritten(package.name().into()));
            }
            (Some(package), _) => package_digest(package)?,
            (None, Some(name)) => {
                return Err(Error::NotFound { kind: Package::KIND, name: name.into() }.into());
            }
            (None, None) => image_digest(&function),
        };
        Ok(Self { function, package, digest })
    }

    /// Whether nothing that a version holds was written between the reading of the two.
    pub(super) fn is_of_same_writes(&self, other: &Self) -> bool {
        self.function.uid() == other.function.uid()
            && self.function.generation() == other.function.generation()
            && self.function.setting_annotations() == other.function.setting_annotations()
            && self.digest == other.digest
    }

    /// Whether the version has this code, and the whole of this spec.
    pub(super) fn equals(&self, version: &FunctionVersion) -> bool {
        self.matches(version, comparable)
    }

    /// Whether the version has this code, and those settings for which `auto` publishes.
    pub(super) fn runs_like(&self, version: &FunctionVersion) -> bool {
        self.matches(version, |spec| {
            let mut spec = comparable(spec);
            spec.idle_timeout = None;
            spec.retain_pods = 0;
            spec.provisioned_concurrency = None;
            spec.invocation = None;
            spec.state = None;
            spec.extra.remove("tool");
            spec
        })
    }

    fn matches(&self, version: &FunctionVersion, normalize: fn(FunctionSpec) -> FunctionSpec) -> bool {
        let published = &version.spec;
        let mut snapshot = published.snapshot.clone();
        if let Some(original) = version.annotation(FunctionVersion::SOURCE_PACKAGE) {
            snapshot.package.package_ref.name = original.to_owned();
        }

        // A cluster may prune or default a snapshot's fields. Without the test of the generation, such a
        // snapshot would never equal its function, and `auto` would publish without end.
        let has_same_spec = published.function_generation == self.function.generation()
            || normalize(snapshot) == normalize(self.function.spec.clone());
        let annotations = self.function.setting_annotations();
        let has_same_annotations = published.annotations.as_ref().is_none_or(|own| *own == annotations);
        has_same_spec && has_same_annotations && published.package_digest == self.digest
    }

    /// The version to create. Its snapshot refers to a copy of the package, which is yet to be made.
    pub(super) fn to_version(
        &self,
        sequence: i64,
        environment: Option<&Environment>,
        description: Option<&str>,
    ) -> Result<FunctionVersion, PublishError> {
        let function = &self.function;
        let name = FunctionVersion::name_for(function.name(), sequence);
        let longest_name = if self.package.is_some() { package_copy::name_for(&name) } else { name.clone() };
        if !is_dns_label(&longest_name) {
            return Err(PublishError::InvalidName(longest_name));
        }

        let mut metadata = function.dependent_metadata(&name);
        let mut annotate = |key: &str, value: &str| {
            metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
        };
        if let Some(description) = description {
            annotate(FunctionVersion::DESCRIPTION, description);
        }
        let mut snapshot = FunctionSpec { versioning: None, ..function.spec.clone() };
        if let Some(package) = &self.package {
            annotate(FunctionVersion::SOURCE_PACKAGE, package.name());
            snapshot.package.package_ref.name = package_copy::name_for(&name);
            snapshot.package.package_ref.resource_version.clear();
        }

        let runtime_image = environment.map(|environment| environment.spec.runtime.image.clone());
        let spec = FunctionVersionSpec {
            function_name: function.name().into(),
            function_uid: function.uid().into(),
            function_generation: function.generation(),
            sequence,
            snapshot,
            annotations: Some(function.setting_annotations()),
            package_digest: self.digest.clone(),
            env_observed_generation: environment.map_or(0, Environment::generation),
            env_runtime_image: runtime_image.unwrap_or_default(),
            published_at: timestamp_now(),
            ..FunctionVersionSpec::default()
        };
        Ok(FunctionVersion { metadata, spec, ..FunctionVersion::default() })
    }
}

/// Leaves out what is no part of a version.
fn comparable(mut spec: FunctionSpec) -> FunctionSpec {
    spec.versioning = None;
    // This changes with the package's status too. The digest says whether the code has changed.
    spec.package.package_ref.resource_version.clear();
    spec
}

fn package_digest(package: &Package) -> Result<String, PublishError> {
    let name = package.name().to_owned();
    match current_build_status(package) {
        BuildStatus::Pending | BuildStatus::Running => Err(PublishError::BuildPending(name)),
        BuildStatus::Failed => Err(PublishError::BuildFailed(name)),
        BuildStatus::Succeeded | BuildStatus::None => {
            package.spec.deployment.digest().ok_or(PublishError::NoDigest(name))
        }
    }
}

fn image_digest(function: &Function) -> String {
    let image = function.spec.podspec["containers"][0]["image"].as_str().unwrap_or_default();
    format!("sha256:{}", Digest::of(image.as_bytes()))
}
