//! Which code a function runs. A build that is under way, or has failed, leaves the earlier code serving.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_resources::{BuildStatus, Function, FunctionPackage, Package, Resource};

use super::fingerprint;
use super::objects::{KnownPackage, Objects};
use crate::{Fault, Fingerprint, Name, Reason};

/// A deployment archive and the entry point that goes with it.
#[derive(Clone)]
pub(super) struct Code {
    pub(super) package: Arc<Package>,
    pub(super) entry_point: String,
    /// The function's own entry point, if that waits for a build and so is not the one in use.
    deferred_entry_point: Option<String>,
    pub(super) fingerprint: Fingerprint,
}

impl Code {
    /// What a container function has.
    pub(super) fn none() -> Self {
        Self {
            package: Arc::default(),
            entry_point: String::new(),
            deferred_entry_point: None,
            fingerprint: fingerprint::of_no_code(),
        }
    }

    fn new(package: &KnownPackage, wanted: &FunctionPackage) -> Self {
        let archive = &package.resource.spec.deployment;
        // For a URL without a checksum, only the version in the function's reference shows new content.
        let is_unverified = archive.literal.is_empty() && archive.checksum.sum.is_empty();
        let version = if is_unverified { wanted.package_ref.resource_version.as_str() } else { "" };
        Self {
            package: package.resource.clone(),
            entry_point: wanted.function_name.clone(),
            deferred_entry_point: None,
            fingerprint: fingerprint::of_code(package.fingerprint, version),
        }
    }
}

/// A function may have both code to run and a fault in its package.
pub(super) struct ResolvedCode {
    pub(super) code: Result<Code, Fault>,
    pub(super) package_fault: Option<Fault>,
}

impl ResolvedCode {
    /// The entry point in use, if it is not the function's own.
    pub(super) fn earlier_entry_point(&self) -> Option<String> {
        let code = self.code.as_ref().ok()?;
        code.deferred_entry_point.is_some().then(|| code.entry_point.clone())
    }
}

/// The last code that each function could run.
#[derive(Default)]
pub(super) struct LastUsableCode {
    pub(super) by_function: HashMap<Name, Code>,
}

impl LastUsableCode {
    pub(super) fn forget(&mut self, function: &Name) {
        self.by_function.remove(function);
    }

    pub(super) fn resolve(&mut self, name: &Name, function: &Function, objects: &Objects) -> ResolvedCode {
        let wanted = &function.spec.package;
        let package_name = &wanted.package_ref.name;
        let Some(known) = objects.packages.get(&name.sibling(package_name)) else {
            self.forget(name);
            let fault = Fault::new(Reason::PackageNotFound, format!("package {package_name:?} not found"));
            return ResolvedCode { code: Err(fault.clone()), package_fault: Some(fault) };
        };
        let package = &known.resource;

        // A package that was deleted and made again takes its code with it, though we may have missed the
        // deletion.
        let was_recreated =
            |old: &Code| old.package.name() == package_name && old.package.uid() != package.uid();
        if self.by_function.get(name).is_some_and(was_recreated) {
            self.forget(name);
        }
        if package.spec.deployment.is_usable() {
            let mut code = Code::new(known, wanted);
            if let Some(earlier) = self.entry_point_to_keep(name, &code)
                && earlier != code.entry_point
            {
                code.deferred_entry_point = Some(std::mem::replace(&mut code.entry_point, earlier));
            }
            self.by_function.insert(name.clone(), code);
        }

        let package_fault = package_fault(package);
        let code = match self.by_function.get(name) {
            Some(code) => Ok(code.clone()),
            None => Err(package_fault.clone().unwrap_or_else(|| holds_no_code(package))),
        };
        ResolvedCode { code, package_fault }
    }

    /// Until a build succeeds, the archive is that of an earlier build, and may lack an entry point that came
    /// with the new source. This gives the entry point that the archive has been running with.
    fn entry_point_to_keep(&self, name: &Name, new: &Code) -> Option<String> {
        let earlier;
        let was_deferred;
        match self.by_function.get(name) {
            Some(old) if old.fingerprint == new.fingerprint => {
                earlier = old.entry_point.clone();
                was_deferred = old.deferred_entry_point.as_ref() == Some(&new.entry_point);
            }
            // The archive is new. The builder writes its result before it writes `succeeded`.
            Some(_) => return None,
            None => return None,
        }

        match new.package.build_status() {
            BuildStatus::Pending | BuildStatus::Running => Some(earlier),
            // An entry point that is set after the failure is meant for the code that serves.
            BuildStatus::Failed => was_deferred.then_some(earlier),
            BuildStatus::Succeeded | BuildStatus::None => None,
        }
    }
}

fn package_fault(package: &Package) -> Option<Fault> {
    let name = package.name();
    if package.spec.needs_oci() {
        let message = format!("package {name:?} has an OCI archive, which Fissile doesn't pull");
        return Some(Fault::new(Reason::PackageUnusable, message));
    }
    match package.build_status() {
        BuildStatus::Pending | BuildStatus::Running => {
            Some(Fault::new(Reason::PackageNotBuilt, format!("package {name:?} is still being built")))
        }
        BuildStatus::Failed if !package.spec.source.is_empty() => {
            let message = format!("the build of package {name:?} failed; `package info` shows its log");
            Some(Fault::new(Reason::PackageBuildFailed, message))
        }
        _ if package.spec.deployment.is_usable() => None,
        _ => Some(holds_no_code(package)),
    }
}

fn holds_no_code(package: &Package) -> Fault {
    Fault::new(Reason::PackageBuildFailed, format!("package {:?} holds no code", package.name()))
}
