//! Package: a function's code, as source or ready to run.

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::common::{Condition, Reference};
use super::fields::{is_default, null_as_default};
use super::function::Function;
use super::object::{Object, Spec};
use crate::resource::impl_resource;
use crate::{Kind, Resource};

/// Code for functions, as source or ready to run.
pub type Package = Object<PackageSpec>;

impl_resource!(Package, PACKAGE);

impl Spec for PackageSpec {
    const KIND: Kind = Kind::PACKAGE;
    const DESCRIPTION: &str = "Code for functions, as source or ready to run.";
    type Status = PackageStatus;
}

/// A package's archives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[schemars(extend("required" = ["environment"]))]
pub struct PackageSpec {
    /// The environment that builds it.
    #[serde(deserialize_with = "null_as_default")]
    pub environment: Reference,

    /// What the builder takes.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub source: Archive,

    /// What the runtime takes.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub deployment: Archive,

    /// Overrides the environment's build command.
    #[serde(rename = "buildcmd", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub build_command: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A file or a zip. Whichever of `literal`, `url` and `oci` is set gives the content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Archive {
    /// `literal`, `url` or `oci`. Readers ignore it.
    #[serde(rename = "type", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub type_: String,

    /// The content in base64, at most 256 KiB when decoded.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    #[schemars(length(max = Archive::MAX_LITERAL_BYTES.div_ceil(3) * 4))]
    pub literal: String,

    /// Where to download the content.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub url: String,

    /// Checked against what is downloaded.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub checksum: Checksum,

    /// An OCI image that holds the content. Fissile can't run one.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub oci: Value,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A digest of an archive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Checksum {
    /// Always `sha256`.
    #[serde(rename = "type", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub type_: String,

    /// In lower-case hex.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub sum: String,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// A stored archive that holds a source's dependencies, and none of its code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object")]
pub struct InstalledDependencies {
    /// Identifies the builder, and the files that list the dependencies.
    pub key: String,

    /// The archive's SHA-256.
    pub checksum: String,
}

/// How a package's build stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct PackageStatus {
    /// `pending`, `running`, `succeeded`, `failed` or `none`.
    #[serde(
        rename = "buildstatus",
        deserialize_with = "null_as_default",
        skip_serializing_if = "is_default"
    )]
    #[schemars(extend("enum" = ["", "pending", "running", "succeeded", "failed", "none"]))]
    pub build_status: String,

    /// The output of the last build.
    #[serde(rename = "buildlog", deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub build_log: String,

    /// When the status last changed, in RFC 3339.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub last_update_timestamp: String,

    /// Identifies the content that was last built.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub content_hash: String,

    /// The dependencies that the last build installed or reused, which are kept for the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<InstalledDependencies>,

    /// `BuildSucceeded` and `Ready`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,

    /// Fields that this version doesn't know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// The stages of a package's build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BuildStatus {
    /// Waits for a builder.
    Pending,
    /// Being built.
    Running,
    /// Built.
    Succeeded,
    /// The build failed, or the package has nothing to build or run.
    Failed,
    /// Needs no build.
    None,
}

impl BuildStatus {
    /// As in `status.buildstatus`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::None => "none",
        }
    }

    /// The inverse of [`Self::as_str`].
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Pending, Self::Running, Self::Succeeded, Self::Failed, Self::None]
            .into_iter()
            .find(|status| status.as_str() == text)
    }

    /// Whether the deployment archive is up to date.
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Succeeded | Self::None)
    }
}

impl Package {
    /// A client that is about to change functions together with their package sets this annotation in its write
    /// of the package, to `<the generation of that write>:<function>,<function>`. Those functions keep their
    /// earlier revision until they have the matching [`Function::PACKAGE_WRITE`], or the annotation is removed.
    /// So new code never runs with the old spec, even if the client stops between the two writes.
    pub const AWAITED_FUNCTIONS: &str = "fissile/awaited-functions";

    /// The annotation with the name that a single-file package had on the user's disk, such as `hello.py`.
    /// A [revision](crate::FunctionRevision) has the same annotation for its own code.
    pub const FILE_NAME: &str = "fissile/file-name";

    /// The value of [`Self::FILE_NAME`], if it is the name of a file and has no folder.
    pub fn file_name(&self) -> Option<&str> {
        const MAX_BYTES: usize = 255;
        let name = self.annotation(Self::FILE_NAME)?;
        let has_bad_character = name.contains(['/', '\\']) || name.contains(char::is_control);
        let is_file_name = !matches!(name, "" | "." | "..") && name.len() <= MAX_BYTES && !has_bad_character;
        is_file_name.then_some(name)
    }

    /// Sets or removes [`Self::FILE_NAME`].
    pub fn set_file_name(&mut self, name: Option<&str>) {
        if let Some(name) = name {
            self.metadata.annotations.get_or_insert_default().insert(Self::FILE_NAME.into(), name.into());
        } else if let Some(annotations) = &mut self.metadata.annotations {
            annotations.remove(Self::FILE_NAME);
        }
    }

    /// The functions that [`Self::AWAITED_FUNCTIONS`] names.
    pub fn awaited_functions(&self) -> impl Iterator<Item = &str> {
        self.awaited_mark().into_iter().flat_map(|(_, names)| names.split(','))
    }

    /// Whether its code came with a change to this function that has yet to be written.
    pub fn awaits(&self, function: &Function) -> bool {
        let Some((generation, _)) = self.awaited_mark() else { return false };
        let is_named = self.awaited_functions().any(|name| name == function.name());
        is_named && self.generation_known_to(function) < generation.parse().ok()
    }

    /// The generation and the names.
    fn awaited_mark(&self) -> Option<(&str, &str)> {
        self.annotation(Self::AWAITED_FUNCTIONS)?.split_once(':')
    }

    /// The generation of this package that the function's [`Function::PACKAGE_WRITE`] names.
    pub fn generation_known_to(&self, function: &Function) -> Option<i64> {
        let write = function.annotation(Function::PACKAGE_WRITE)?;
        write.strip_prefix(self.uid())?.strip_prefix('/')?.parse().ok()
    }

    /// The recorded stage, or the initial one while none is recorded, as on a new object in a cluster.
    pub fn build_status(&self) -> BuildStatus {
        BuildStatus::parse(&self.status.build_status).unwrap_or_else(|| self.spec.initial_build_status())
    }
}

impl PackageSpec {
    /// The stage that a new package starts in.
    pub fn initial_build_status(&self) -> BuildStatus {
        if self.needs_oci() {
            BuildStatus::Failed
        } else if self.deployment.is_usable() {
            BuildStatus::None
        } else if self.source.is_usable() {
            BuildStatus::Pending
        } else {
            BuildStatus::Failed
        }
    }

    /// Whether the package can't run without pulling an OCI image, which Fissile doesn't do. An OCI
    /// deployment that comes with its source is built again instead.
    pub fn needs_oci(&self) -> bool {
        self.source.is_oci() || (self.deployment.is_oci() && self.source.is_empty())
    }
}

impl Archive {
    /// The most bytes that `literal` may hold.
    pub const MAX_LITERAL_BYTES: usize = 256 * 1024;

    /// An archive that holds its content.
    pub fn from_literal(content: &[u8]) -> Self {
        Self { type_: "literal".into(), literal: BASE64_STANDARD.encode(content), ..Self::default() }
    }

    /// An archive to download. `sha256` is in hex, or empty for no check.
    pub fn from_url(url: &str, sha256: &str) -> Self {
        let type_ = if sha256.is_empty() { "" } else { "sha256" }.into();
        let checksum = Checksum { type_, sum: sha256.into(), ..Checksum::default() };
        Self { type_: "url".into(), url: url.into(), checksum, ..Self::default() }
    }

    /// Whether no content is given.
    pub fn is_empty(&self) -> bool {
        self.literal.is_empty() && self.url.is_empty() && !self.is_oci()
    }

    /// Whether the content is given, as a literal or a URL and not as an OCI image too.
    pub fn is_usable(&self) -> bool {
        !self.is_empty() && !self.is_oci()
    }

    /// Whether the content is in an OCI image.
    pub fn is_oci(&self) -> bool {
        self.oci.as_object().is_some_and(|oci| !oci.is_empty())
    }

    /// `sha256:` and the checksum of the content, as a version records it. `None` for a URL without a
    /// checksum, and if there is no content.
    pub fn digest(&self) -> Option<String> {
        if !self.checksum.sum.is_empty() {
            return Some(format!("sha256:{}", self.checksum.sum));
        }
        let content = self.literal_bytes().ok().filter(|content| !content.is_empty())?;
        Some(format!("sha256:{}", hex::encode(Sha256::digest(content))))
    }

    /// `literal`, decoded. Line breaks in it are skipped, as Kubernetes does.
    pub fn literal_bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        BASE64_STANDARD.decode(self.literal.replace(['\r', '\n'], ""))
    }
}
