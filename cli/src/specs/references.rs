//! Checks the objects that the specs refer to and don't hold.

use std::collections::HashSet;

use fissile_resources::{Function, FunctionAlias, FunctionReference, Kind, Resource};
use serde_json::Value;

use super::{contents::Specs, findings::Findings, key::ObjectKey, object::SpecObject};
use crate::{json, objects, platform::Platform};

struct ObjectReference<'a> {
    from: &'a SpecObject,
    field: String,
    /// An alias is named in full here, as `<function>.<alias>`.
    target: ObjectKey,
}

/// Without a platform to ask. Secrets and configmaps are usually kept out of the specs, and versions
/// always are, so those pass.
pub(crate) fn check_offline(specs: &Specs, findings: &mut Findings) {
    for ObjectReference { from, field, target } in outside_references(specs) {
        if target.kind.is_fission() && target.kind != Kind::FUNCTION_VERSION {
            let problem =
                format!("{} {:?} is not in the specs, so it must exist already", target.kind, target.name);
            findings.warn(&from.document, &field, problem);
        }
    }
}

/// Warns of those that the platform lacks too. If the command `waits`, the absent environment of a source
/// package is an error, and so is the absent function of an alias.
pub(super) async fn check_live(platform: &Platform, specs: &Specs, waits: bool, findings: &mut Findings) {
    let source_packages = specs.objects.iter().filter(|object| !object.spec()["source"].is_null());
    let needed_for_builds = targets_of(source_packages);
    let needed_for_aliases = targets_of(specs.objects_of(Kind::FUNCTION_ALIAS));
    let self_publishing = self_publishing_functions(specs);

    for ObjectReference { from, field, target } in outside_references(specs) {
        let may_be_published = function_of_version(&target).is_some_and(|key| self_publishing.contains(&key));
        if may_be_published || !is_missing(platform, &target).await {
            continue;
        }
        let ObjectKey { kind, namespace, name } = &target;
        let problem = match *kind {
            Kind::FUNCTION_VERSION => format!("{kind} {name:?} is not in namespace {namespace:?}"),
            _ => format!("{kind} {name:?} is neither in the specs nor in namespace {namespace:?}"),
        };
        if waits && needed_for_builds.contains(&target) {
            findings.error(&from.document, &field, format!("{problem}, so --wait would see no build"));
        } else if waits && *kind == Kind::FUNCTION && needed_for_aliases.contains(&target) {
            findings.error(&from.document, &field, format!("{problem}, so --wait would see no alias serve"));
        } else {
            findings.warn(&from.document, &field, problem);
        }
    }
}

fn targets_of<'a>(objects: impl Iterator<Item = &'a SpecObject>) -> HashSet<ObjectKey> {
    objects.flat_map(references_of).map(|reference| reference.target).collect()
}

/// The functions of which the apply itself may bring a new version about.
fn self_publishing_functions(specs: &Specs) -> HashSet<ObjectKey> {
    let publishes_itself = |object: &&SpecObject| {
        let versioning = Function::from_json(object.value()).unwrap_or_default().spec.versioning;
        versioning.is_some_and(|versioning| versioning.is_automatic())
    };
    specs.objects_of(Kind::FUNCTION).filter(publishes_itself).map(SpecObject::key).collect()
}

/// `None` for a key that is not a version's.
fn function_of_version(key: &ObjectKey) -> Option<ObjectKey> {
    let (function, _sequence) = key.name.rsplit_once("-v")?;
    (key.kind == Kind::FUNCTION_VERSION).then(|| key.sibling(Kind::FUNCTION, function))
}

async fn is_missing(platform: &Platform, target: &ObjectKey) -> bool {
    let ObjectKey { kind, namespace, name } = target;
    if !objects::is_missing(&platform.store, *kind, namespace, name).await {
        return false;
    }
    // An alias's object may also have its short name.
    match name.split_once('.') {
        Some((function, short_name)) if *kind == Kind::FUNCTION_ALIAS => {
            let found = platform.store.find::<FunctionAlias>(namespace, short_name).await;
            found.is_ok_and(|alias| alias.is_none_or(|alias| alias.spec.function_name != function))
        }
        _ => true,
    }
}

/// The first reference to each object that is not in the specs.
fn outside_references(specs: &Specs) -> Vec<ObjectReference<'_>> {
    let mut seen = specs.keys();
    seen.extend(specs.objects_of(Kind::FUNCTION_ALIAS).filter_map(SpecObject::full_alias_key));
    let mut outside = Vec::new();
    for reference in specs.objects.iter().flat_map(references_of) {
        if seen.insert(reference.target.clone()) {
            outside.push(reference);
        }
    }
    outside
}

/// What an object needs besides its package, which must be in the specs.
fn references_of(from: &SpecObject) -> Vec<ObjectReference<'_>> {
    let spec = from.spec();
    let key = from.key();
    let mut references = Vec::new();
    let mut add = |field: &str, kind: Kind, name: &str| {
        if !name.is_empty() {
            references.push(ObjectReference {
                from,
                field: field.to_owned(),
                target: key.sibling(kind, name),
            });
        }
    };

    add("spec.environment", Kind::ENVIRONMENT, &json::text(&spec["environment"]["name"]));
    add("spec.secret", Kind::SECRET, &json::text(&spec["secret"]));
    add("spec.accessPolicy", Kind::ACCESS_POLICY, &json::text(&spec["accessPolicy"]));
    add("spec.apiKeys.secret", Kind::SECRET, &json::text(&spec["apiKeys"]["secret"]));
    for (list, kind) in [("secrets", Kind::SECRET), ("configmaps", Kind::CONFIG_MAP)] {
        for (index, item) in json::items(&spec[list]).iter().enumerate() {
            add(&format!("spec.{list}[{index}]"), kind, &json::text(&item["name"]));
        }
    }
    for (index, variable) in json::items(&spec["env"]).iter().enumerate() {
        for (key, kind) in [("secretKeyRef", Kind::SECRET), ("configMapKeyRef", Kind::CONFIG_MAP)] {
            add(
                &format!("spec.env[{index}].valueFrom.{key}"),
                kind,
                required_name(&variable["valueFrom"][key]),
            );
        }
    }
    for (index, source) in json::items(&spec["envFrom"]).iter().enumerate() {
        for (key, kind) in [("secretRef", Kind::SECRET), ("configMapRef", Kind::CONFIG_MAP)] {
            add(&format!("spec.envFrom[{index}].{key}"), kind, required_name(&source[key]));
        }
    }

    let mut function_references = vec![
        ("spec.functionref".to_owned(), &spec["functionref"]),
        ("spec.invocation.onSuccess.function".to_owned(), &spec["invocation"]["onSuccess"]["function"]),
        ("spec.invocation.onFailure.function".to_owned(), &spec["invocation"]["onFailure"]["function"]),
    ];
    for (field, state) in workflow_states("spec", spec) {
        function_references.push((format!("{field}.function"), &state["function"]));
        add(&format!("{field}.workflow"), Kind::WORKFLOW, &json::text(&state["workflow"]));
    }
    for (field, reference) in function_references {
        let field = field.as_str();
        let functions: FunctionReference = serde_json::from_value(reference.clone()).unwrap_or_default();
        for (name, _weight) in functions.targets() {
            add(field, Kind::FUNCTION, name);
        }
        if functions.is_workflow() {
            add(field, Kind::WORKFLOW, &functions.name);
        }
        if !functions.alias.is_empty() {
            let alias = format!("{}.{}", functions.name, functions.alias);
            add(&format!("{field}.alias"), Kind::FUNCTION_ALIAS, &alias);
        }
        add(&format!("{field}.version"), Kind::FUNCTION_VERSION, &functions.version);
    }

    if from.kind == Kind::FUNCTION_ALIAS {
        add("spec.functionName", Kind::FUNCTION, &json::text(&spec["functionName"]));
        for key in ["version", "secondaryVersion"] {
            add(&format!("spec.{key}"), Kind::FUNCTION_VERSION, &json::text(&spec[key]));
        }
    }
    references
}

/// The states of a workflow's spec or of a branch, and of the branches in them, each with its field.
fn workflow_states<'a>(field: &str, graph: &'a Value) -> Vec<(String, &'a Value)> {
    let mut found = Vec::new();
    for (name, state) in graph["states"].as_object().into_iter().flatten() {
        let field = format!("{field}.states.{name}");
        for (index, branch) in json::items(&state["branches"]).iter().enumerate() {
            found.extend(workflow_states(&format!("{field}.branches[{index}]"), branch));
        }
        found.push((field, state));
    }
    found
}

/// The name in a reference to a secret or a configmap. It is empty if the reference is optional.
fn required_name(reference: &Value) -> &str {
    if reference["optional"] == true { "" } else { reference["name"].as_str().unwrap_or_default() }
}
