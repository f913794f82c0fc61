//! What a build depends on, and the record of that in `status.contentHash`.

use std::fmt;

use fissile_resources::{Environment, Package, Resource};
use fissile_storage::Digest;
use serde_json::{Value, json};

/// Tells our records from Fission's, and from those of a later version.
const FORMAT: &str = "fissile1";
/// In hexadecimal digits.
const HASH_LENGTH: usize = 32;

/// Two builds with equal inputs are taken to give the same result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BuildInputs {
    /// A hash of what the package's own spec says.
    pub(crate) package: String,
    /// A hash of its environment's builder. Empty while there is no such environment.
    pub(crate) builder: String,
}

impl BuildInputs {
    pub(crate) fn of(package: &Package, environment: Option<&Environment>) -> Self {
        Self { package: package_hash(package), builder: environment.map(builder_hash).unwrap_or_default() }
    }

    /// What the cache of results knows the build by.
    pub(crate) fn key(&self) -> String {
        format!("{}:{}", self.package, self.builder)
    }
}

/// What the cache of results knows an installation of dependencies by.
pub(crate) fn dependencies_key(environment: &Environment, toolchain: &str, manifests: Digest) -> String {
    hash(&json!([builder_hash(environment), toolchain, manifests.to_string()]))
}

fn package_hash(package: &Package) -> String {
    let spec = &package.spec;
    let source = &spec.source;
    // With a checksum, moving the source to another URL changes nothing.
    let remote = if source.checksum.sum.is_empty() { &source.url } else { &source.checksum.sum };
    hash(&json!([spec.environment.name, spec.build_command, source.literal, remote]))
}

pub(crate) fn builder_hash(environment: &Environment) -> String {
    let spec = &environment.spec;
    let variables = environment.builder_variables();
    hash(&json!([spec.has_builder(), spec.builder.image, spec.builder.command, variables]))
}

fn hash(value: &Value) -> String {
    let mut digest = Digest::of(value.to_string().as_bytes()).to_string();
    digest.truncate(HASH_LENGTH);
    digest
}

/// Whether `current` is still the package that a build was started for.
pub(crate) fn has_same_uid_and_source(current: &Package, package_at_start: &Package) -> bool {
    current.uid() == package_at_start.uid() && package_hash(current) == package_hash(package_at_start)
}

/// The last build that was started, and what it made if it succeeded. Its text is
/// `<format>:<package hash>:<builder hash>:<result>`.
#[derive(Debug)]
pub(crate) struct BuildRecord {
    pub(crate) inputs: BuildInputs,
    pub(crate) result: Option<Digest>,
}

impl BuildRecord {
    /// `None` if the package has no record of ours.
    pub(crate) fn read(package: &Package) -> Option<Self> {
        let fields: Vec<_> = package.status.content_hash.split(':').collect();
        let [FORMAT, package_hash, builder_hash, result] = fields[..] else { return None };
        let inputs = BuildInputs { package: package_hash.into(), builder: builder_hash.into() };
        Some(Self { inputs, result: result.parse().ok() })
    }
}

impl fmt::Display for BuildRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT}:{}:{}:", self.inputs.package, self.inputs.builder)?;
        if let Some(result) = self.result {
            write!(f, "{result}")?;
        }
        Ok(())
    }
}
