//! Checks the parts of the specs against each other, against the files that they include, and
//! against what the local platform can do.

use std::collections::{HashMap, HashSet};

use fissile_resources::{HttpTrigger, HttpTriggerSpec, Kind, MessageQueueTrigger, Resource};

use super::{
    contents::{DeclaredUpload, Specs},
    document::Document,
    findings::Findings,
    key::ObjectKey,
    kinds::UPLOAD_SPEC,
    object::SpecObject,
    upload::{ARCHIVE_FIELDS, UPLOAD_SCHEME, upload_name},
    values::is_one_of,
    workflow,
};
use crate::{
    archives::transfer::note_left_out,
    json,
    objects::{queue_triggers, route_conflicts::are_duplicates},
};

/// The checks that need nothing but the YAML.
pub(super) fn check_consistency(specs: &Specs, findings: &mut Findings) {
    check_unique_names(specs, findings);
    check_inner_references(specs, findings);
    check_uploads_are_used(specs, findings);
    check_routes(specs, findings);
    check_alias_names(specs, findings);
    check_queue_settings(specs, findings);
    for object in specs.objects_of(Kind::WORKFLOW) {
        workflow::warnings::check(&object.document, findings);
    }
}

fn check_unique_names(specs: &Specs, findings: &mut Findings) {
    let mut defined = HashMap::<ObjectKey, &Document>::new();
    for object in &specs.objects {
        if let Some(earlier) = defined.insert(object.key(), &object.document) {
            let problem = format!("this {} is already defined at {}", object.kind, earlier.location());
            findings.error(&object.document, "metadata.name", problem);
        }
    }
}

/// A package's uploads and a function's package must be in the specs.
fn check_inner_references(specs: &Specs, findings: &mut Findings) {
    let defined = specs.keys();
    for object in &specs.objects {
        for field in ARCHIVE_FIELDS {
            if let Some(name) = upload_name(&object.spec()[field])
                && !specs.uploads.contains_key(name)
            {
                let problem = format!("no {UPLOAD_SPEC} is named {name:?}");
                findings.error(&object.document, &format!("spec.{field}.url"), problem);
            }
        }

        if let Some(package) = object.package_key()
            && !defined.contains(&package)
        {
            let ObjectKey { namespace, name, .. } = package;
            let problem = format!("package {name:?} is not in the specs, in namespace {namespace:?}");
            findings.error(&object.document, "spec.package.packageref.name", problem);
        }
    }
}

fn check_uploads_are_used(specs: &Specs, findings: &mut Findings) {
    let archives = specs.objects.iter().flat_map(|object| ARCHIVE_FIELDS.map(|field| &object.spec()[field]));
    let used: HashSet<_> = archives.filter_map(upload_name).collect();
    for (name, declared) in &specs.uploads {
        if !used.contains(name.as_str()) {
            findings.warn(&declared.document, "name", format!("no package uses {UPLOAD_SCHEME}{name}"));
        }
    }
}

fn check_routes(specs: &Specs, findings: &mut Findings) {
    let mut routes_by_path = HashMap::<String, Vec<(HttpTriggerSpec, &Document)>>::new();
    for object in specs.objects_of(Kind::HTTP_TRIGGER) {
        let Ok(HttpTrigger { spec, .. }) = HttpTrigger::from_json(object.value()) else { continue };
        if spec.effective_methods().is_empty() {
            findings.warn(&object.document, "spec.methods", "is empty, so the route matches no request");
        }

        let same_path = routes_by_path.entry(spec.path().to_owned()).or_default();
        if let Some((_, earlier)) = same_path.iter().find(|(other, _)| are_duplicates(other, &spec)) {
            let problem =
                format!("has the same host, path and method as the route at {}", earlier.location());
            findings.error(&object.document, "spec", problem);
        }
        same_path.push((spec, &object.document));
    }
}

/// Objects named `prod` and `<function>.prod` would both be the function's alias `prod`.
fn check_alias_names(specs: &Specs, findings: &mut Findings) {
    let mut defined = HashMap::<ObjectKey, &SpecObject>::new();
    for object in specs.objects_of(Kind::FUNCTION_ALIAS) {
        let Some(full_key) = object.full_alias_key() else { continue };
        if let Some(earlier) = defined.insert(full_key, object)
            && earlier.key() != object.key()
        {
            let problem = format!("the function already has this alias, at {}", earlier.document.location());
            findings.error(&object.document, "metadata.name", problem);
        }
    }
}

fn check_queue_settings(specs: &Specs, findings: &mut Findings) {
    for object in specs.objects_of(Kind::MESSAGE_QUEUE_TRIGGER) {
        let Ok(trigger) = MessageQueueTrigger::from_json(object.value()) else { continue };
        for field in queue_triggers::unknown_settings(&trigger) {
            findings.warn(&object.document, &field, queue_triggers::UNKNOWN_SETTING);
        }
    }
}

/// Checks that each archive can be made, and says what it will lack.
pub(crate) fn check_included_files(specs: &Specs, findings: &mut Findings) {
    let values_files = specs.values_files();
    for DeclaredUpload { upload, document } in specs.uploads.values() {
        match upload.select(&specs.project_root, &values_files) {
            Ok((selection, left_out_values)) => {
                for pattern in selection.unmatched() {
                    findings.warn(document, "include", format!("no file matches {pattern:?}"));
                }
                // Specs without variables leave nothing out, though they may be given a values file.
                if specs.values.is_empty() {
                    for file in
                        selection.files().iter().filter(|file| is_one_of(file, &specs.given_values_files))
                    {
                        let problem = format!("packs the values file {file:?}; add it to `exclude`");
                        findings.warn(document, "include", problem);
                    }
                }
                let place = format!("at {}", document.location_of("include"));
                note_left_out("Environment files", selection.left_out(), &place);
                note_left_out("Values files", &left_out_values, &place);
            }
            Err(error) => {
                let field = if upload.git.is_some() { "git" } else { "include" };
                findings.error(document, field, error);
            }
        }
    }
}

/// Warns of the fields that only pods act on.
pub(super) fn check_for_local_platform(specs: &Specs, findings: &mut Findings) {
    for object in &specs.objects {
        for (field, warning) in pod_only_fields(object.kind) {
            let value = field.split('.').fold(object.value(), |parent, key| &parent[key]);
            if !json::is_blank(value) {
                findings.warn(&object.document, field, warning);
            }
        }
    }
}

/// Each such field of a kind, with its warning.
fn pod_only_fields(kind: Kind) -> &'static [(&'static str, &'static str)] {
    const IGNORED: &str = "has no effect on the local platform";
    const ONLY_WASM: &str = "has no effect on the local platform, but for WebAssembly functions";
    const ONLY_VARIABLES: &str = "has no effect on the local platform, but for its variables";

    match kind {
        Kind::FUNCTION => &[
            ("spec.resources", ONLY_WASM),
            ("spec.podspec", ONLY_VARIABLES),
            ("spec.InvokeStrategy.ExecutionStrategy.hpaMetrics", IGNORED),
            ("spec.InvokeStrategy.ExecutionStrategy.hpaBehavior", IGNORED),
        ],
        Kind::ENVIRONMENT => &[
            ("spec.resources", IGNORED),
            ("spec.runtime.podspec", ONLY_VARIABLES),
            ("spec.builder.podspec", ONLY_VARIABLES),
        ],
        _ => &[],
    }
}
