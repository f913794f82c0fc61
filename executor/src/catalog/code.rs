//! Which code a function's spec calls for, or why that code isn't ready.

use std::sync::Arc;

use fissile_resources::{BuildStatus, Condition, ExecutorType, Function, Package, Resource};

use super::fingerprint;
use super::objects::KnownPackage;
use crate::revision::Revision;
use crate::{Fault, Fingerprint, Reason};

/// A deployment archive.
#[derive(Clone)]
pub(super) struct Code {
    pub(super) package: Arc<Package>,
    pub(super) fingerprint: Fingerprint,
}

impl Code {
    /// What a container function has.
    fn none() -> Self {
        Self { package: Arc::default(), fingerprint: fingerprint::of_no_code() }
    }

    fn new(package: &KnownPackage, function: &Function) -> Self {
        let archive = &package.resource.spec.deployment;
        // For a URL without a checksum, only the version in the function's reference shows new content.
        let is_unverified = archive.literal.is_empty() && archive.checksum.sum.is_empty();
        let reference = &function.spec.package.package_ref;
        let version = if is_unverified { reference.resource_version.as_str() } else { "" };
        Self {
            package: package.resource.clone(),
            fingerprint: fingerprint::of_code(package.fingerprint, version),
        }
    }

    /// The code in a revision's record.
    pub(super) fn of_stored(package: Option<&Arc<Package>>, function: &Function) -> Self {
        match package {
            Some(package) => Self::new(&KnownPackage::new(package.clone()), function),
            None => Self::none(),
        }
    }

    pub(super) fn of_revision(revision: &Revision) -> Self {
        Self { package: revision.package.clone().unwrap_or_default(), fingerprint: revision.code }
    }

    /// Whether it is in a package, as all but a container function's is.
    pub(super) fn is_packaged(&self) -> bool {
        self.package.spec.deployment.is_usable()
    }
}

/// A function may have both code to run and a fault in its package.
pub(super) struct ResolvedCode {
    pub(super) code: Result<Code, Fault>,
    pub(super) package_fault: Option<Fault>,
}

impl ResolvedCode {
    fn failed(fault: Fault) -> Self {
        Self { code: Err(fault.clone()), package_fault: Some(fault) }
    }
}

/// The code that goes with a function's present spec. `serving` is the revision that it has.
pub(super) fn resolve(
    function: &Function,
    package: Option<&KnownPackage>,
    serving: Option<&Revision>,
) -> ResolvedCode {
    if function.spec.executor() == ExecutorType::Container {
        return ResolvedCode { code: Ok(Code::none()), package_fault: None };
    }
    let Some(known) = package else {
        let message = format!("package {:?} not found", function.spec.package.package_ref.name);
        return ResolvedCode::failed(Fault::new(Reason::PackageNotFound, message));
    };

    let package = &known.resource;
    let lag = || serving.and_then(|_| lagging_package_fault(function, package));
    let Some(fault) = package_fault(package).or_else(lag) else {
        return ResolvedCode { code: Ok(Code::new(known, function)), package_fault: None };
    };

    // The deployment archive, if there is one, is that of an earlier build. A spec that came with the new
    // source may not suit it, so that waits for the build.
    let code = match serving {
        Some(serving) if is_meant_for_earlier_code(function, serving, &fault) => Code::of_revision(serving),
        None if package.spec.deployment.is_usable() => Code::new(known, function),
        _ => return ResolvedCode::failed(fault),
    };
    ResolvedCode { code: Ok(code), package_fault: Some(fault) }
}

/// The code of a version, which must still be what was published.
pub(super) fn resolve_published(
    function: &Function,
    package: Option<&KnownPackage>,
    digest: &str,
) -> ResolvedCode {
    let resolved = resolve(function, package, None);
    match &resolved.code {
        Ok(code)
            if code.is_packaged() && code.package.spec.deployment.digest().as_deref() != Some(digest) =>
        {
            let message =
                format!("package {:?} no longer holds the code that was published", code.package.name());
            ResolvedCode::failed(Fault::new(Reason::PackageUnusable, message))
        }
        _ => resolved,
    }
}

/// Whether the function's spec can run on the code that serves, while its package is at fault.
fn is_meant_for_earlier_code(function: &Function, serving: &Revision, fault: &Fault) -> bool {
    let earlier = &serving.function;
    if function.spec == earlier.spec && function.setting_annotations() == earlier.setting_annotations() {
        return true;
    }
    let came_with_package =
        function.annotation(Function::PACKAGE_WRITE) != earlier.annotation(Function::PACKAGE_WRITE);
    let has_same_sources = function.spec.package.package_ref.name == earlier.spec.package.package_ref.name
        && function.spec.environment.name == earlier.spec.environment.name;
    fault.reason == Reason::PackageBuildFailed && has_same_sources && !came_with_package
}

/// Functions, packages and builds are written one by one, and heard of in no fixed order. This finds a
/// package that looks ready only because a write that goes with it has yet to come.
fn lagging_package_fault(function: &Function, package: &Package) -> Option<Fault> {
    if package.awaits(function) {
        let message = format!(
            "package {:?} was changed by a deploy that has yet to change the function; if that was \
             interrupted, run it again or roll back",
            package.name()
        );
        return Some(Fault::new(Reason::PackageNotBuilt, message));
    }
    let lacks_write = package.generation_known_to(function) > Some(package.generation());

    let ready = Condition::find(&package.status.conditions, "Ready");
    let is_status_stale = !package.spec.source.is_empty()
        && ready.is_some_and(|ready| (1..package.generation()).contains(&ready.observed_generation));

    (lacks_write || is_status_stale).then(|| not_built(package))
}

fn package_fault(package: &Package) -> Option<Fault> {
    let name = package.name();
    if package.spec.needs_oci() {
        let message = format!("package {name:?} has an OCI archive, which Fissile doesn't pull");
        return Some(Fault::new(Reason::PackageUnusable, message));
    }
    match package.build_status() {
        BuildStatus::Pending | BuildStatus::Running => Some(not_built(package)),
        BuildStatus::Failed if !package.spec.source.is_empty() => {
            let message = format!("the build of package {name:?} failed; `package info` shows its log");
            Some(Fault::new(Reason::PackageBuildFailed, message))
        }
        _ if package.spec.deployment.is_usable() => None,
        _ => Some(Fault::new(Reason::PackageBuildFailed, format!("package {name:?} holds no code"))),
    }
}

fn not_built(package: &Package) -> Fault {
    Fault::new(Reason::PackageNotBuilt, format!("package {:?} is still being built", package.name()))
}
