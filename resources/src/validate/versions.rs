//! The rules of versions, aliases and revisions.

use super::check::Check;
use crate::{FunctionAlias, FunctionRevision, FunctionVersion, Resource};

pub(super) fn version(check: &mut Check<'_>, version: &FunctionVersion) {
    let spec = &version.spec;
    check.name("spec.functionName", &spec.function_name);
    check.required("spec.functionUID", &spec.function_uid);
    check.that(spec.sequence >= 1, "spec.sequence", "must be at least 1");
    digest(check, &spec.package_digest);

    let expected = FunctionVersion::name_for(&spec.function_name, spec.sequence);
    check.that(
        version.name() == expected || spec.sequence < 1,
        "metadata.name",
        &format!("must be {expected:?}"),
    );
}

pub(super) fn alias(check: &mut Check<'_>, alias: &FunctionAlias) {
    let spec = &alias.spec;
    let function = &spec.function_name;
    check.name("spec.functionName", function);
    check.name("metadata.name", alias.alias_name());
    let is_like_version = FunctionVersion::is_name_for(function, alias.alias_name());
    check.that(!is_like_version, "metadata.name", "must not have the form of a version's name");

    let has_one_target = spec.version.is_empty() != spec.package_digest.is_empty();
    check.that(has_one_target, "spec", "must have exactly one of version and packageDigest");
    if !spec.package_digest.is_empty() {
        digest(check, &spec.package_digest);
    }
    for (field, version) in
        [("spec.version", &spec.version), ("spec.secondaryVersion", &spec.secondary_version)]
    {
        if !function.is_empty() && !version.is_empty() && !FunctionVersion::is_name_for(function, version) {
            let example = FunctionVersion::name_for(function, 1);
            check.fail(
                field,
                format!("must be a version of the function, such as {example:?}, not {version:?}"),
            );
        }
    }

    if let Some(weight) = spec.weight {
        check.between("spec.weight", weight, 0, 100);
        check.that(!spec.secondary_version.is_empty(), "spec.secondaryVersion", "is required with a weight");
    }
    let differs = spec.secondary_version.is_empty() || spec.secondary_version != spec.version;
    check.that(differs, "spec.secondaryVersion", "must differ from the version");
}

pub(super) fn revision(check: &mut Check<'_>, revision: &FunctionRevision) {
    check.subdomain("spec.functionName", &revision.spec.function_name);
    check.required("spec.functionUID", &revision.spec.function_uid);
    check.that(revision.spec.sequence >= 1, "spec.sequence", "must be at least 1");
}

fn digest(check: &mut Check<'_>, digest: &str) {
    let sum = digest.strip_prefix("sha256:").unwrap_or_default();
    let is_sha256 = sum.len() == 64 && sum.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    check.that(is_sha256, "spec.packageDigest", "must be sha256: and 64 lower-case hex digits");
}
