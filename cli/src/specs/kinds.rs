//! Which documents are ours to apply, in what order, and what each kind may say.

use std::sync::LazyLock;

use fissile_resources::Kind;
use serde_json::{Value, json};

pub(super) const DEPLOYMENT_CONFIG: &str = "DeploymentConfig";
pub(super) const UPLOAD_SPEC: &str = "ArchiveUploadSpec";
/// Set to `true` in the schema of a field that the server writes. The field is dropped without a
/// warning, so that what `kubectl get -o yaml` prints can be applied.
pub(super) const DISCARD: &str = "discard";

/// How deeply a workflow's Parallels and Maps may be nested.
const MAX_BRANCH_DEPTH: usize = 5;
const FISSION_GROUP: &str = "fission.io";
/// The group of secrets and configmaps, whose `apiVersion` is just `v1`.
const CORE_GROUP: &str = "";
const SERVER_METADATA: [&str; 7] =
    ["creationTimestamp", "generation", "resourceVersion", "uid", "selfLink", "managedFields", "finalizers"];

/// The order in which kinds are applied: each after those that it refers to.
pub(super) const APPLY_ORDER: [Kind; 14] = [
    Kind::SECRET,
    Kind::CONFIG_MAP,
    Kind::ACCESS_POLICY,
    Kind::ENVIRONMENT,
    Kind::PACKAGE,
    Kind::FUNCTION,
    Kind::FUNCTION_ALIAS,
    Kind::WORKFLOW,
    Kind::HTTP_TRIGGER,
    Kind::TIME_TRIGGER,
    Kind::MESSAGE_QUEUE_TRIGGER,
    Kind::KUBERNETES_WATCH_TRIGGER,
    Kind::CANARY_CONFIG,
    Kind::RECORDER,
];

/// The kinds that record what has happened or are the operator's, with what to do instead of writing one.
const REFUSED_KINDS: [(Kind, &str); 4] = [
    (Kind::TENANT, "use `fissile tenant enable`, or kubectl"),
    (Kind::FUNCTION_VERSION, "set the function's `versioning`, or run `fissile function publish`"),
    (Kind::FUNCTION_REVISION, "the platform records one for each update that loads"),
    // It is deleted when its run expires, so the next apply would start the run again.
    (Kind::WORKFLOW_RUN, "start a run with `fissile workflow run`"),
];

static KNOWN_KINDS: LazyLock<Vec<KnownKind>> = LazyLock::new(|| {
    let mut kinds = vec![
        KnownKind { name: DEPLOYMENT_CONFIG, schema: deployment_config_schema() },
        KnownKind { name: UPLOAD_SPEC, schema: upload_spec_schema() },
    ];
    kinds.extend(APPLY_ORDER.map(|kind| KnownKind { name: kind.name, schema: stored_kind_schema(kind) }));
    kinds
});

pub(super) struct KnownKind {
    /// In its proper letter case.
    pub(super) name: &'static str,
    /// What a spec file may say of it.
    pub(super) schema: Value,
}

/// What to do with a document.
pub(super) enum Classification {
    /// Apply it.
    Known(&'static KnownKind),
    /// Skip it: it is for another tool.
    Foreign { warning: String },
    /// Fail. Were it skipped, `--delete` would delete its live object.
    Invalid { field: &'static str, problem: String },
}

pub(super) fn classify(api_version: Option<&str>, kind: Option<&str>, has_metadata: bool) -> Classification {
    let api_version = api_version.unwrap_or_default();
    let group = group_of(api_version);
    let is_fission_group = group.eq_ignore_ascii_case(FISSION_GROUP);
    let is_our_group = is_fission_group || group == CORE_GROUP;

    let Some(kind) = kind else {
        let looks_like_object = has_metadata || api_version.starts_with(FISSION_GROUP);
        if is_fission_group && looks_like_object {
            return Classification::Invalid { field: "kind", problem: "is required".into() };
        }
        return Classification::Foreign { warning: "this document has no `kind`, and is skipped".into() };
    };

    if is_our_group {
        if let Some((refused, advice)) =
            REFUSED_KINDS.iter().find(|(refused, _)| refused.name.eq_ignore_ascii_case(kind))
        {
            let problem = format!("specs can't hold a {}; {advice}", refused.name);
            return Classification::Invalid { field: "kind", problem };
        }
        if let Some(known) = KNOWN_KINDS.iter().find(|known| known.name.eq_ignore_ascii_case(kind)) {
            return Classification::Known(known);
        }
        if let Some(similar) = KNOWN_KINDS.iter().find(|known| is_misspelling(kind, known.name)) {
            let problem = format!("{kind:?} is unknown; did you mean {}?", similar.name);
            return Classification::Invalid { field: "kind", problem };
        }
    } else if is_misspelling(group, FISSION_GROUP) {
        let problem = format!("the group {group:?} is unknown; did you mean {FISSION_GROUP}?");
        return Classification::Invalid { field: "apiVersion", problem };
    }

    // Kustomize's own file may have no `apiVersion`, which makes it look like Fission's.
    if is_fission_group && kind != "Kustomization" {
        let problem = format!(
            "{kind:?} is not a {FISSION_GROUP} kind that Fissile has; correct it, or list its file in .specignore"
        );
        return Classification::Invalid { field: "kind", problem };
    }

    // This is also where a `Function` or a `Package` of Knative's or another group ends up.
    Classification::Foreign { warning: format!("kind {kind:?} is not one that specs apply, and is skipped") }
}

fn group_of(api_version: &str) -> &str {
    match api_version.split_once('/') {
        Some((group, _version)) => group,
        None if api_version == "v1" => CORE_GROUP,
        // This is a group that lacks its version.
        None if api_version.contains('.') => api_version,
        // Every Kubernetes object has an `apiVersion`, but Fission's specs need none.
        None => FISSION_GROUP,
    }
}

fn is_misspelling(written: &str, proper: &str) -> bool {
    const MAX_EDITS: usize = 2;

    // The lengths are compared first, so that a huge name costs nothing.
    written.len().abs_diff(proper.len()) <= MAX_EDITS
        && strsim::osa_distance(&written.to_ascii_lowercase(), &proper.to_ascii_lowercase()) <= MAX_EDITS
}

/// The schema of an object that has these string fields, and the fields of `other_properties`.
fn object_schema(string_fields: &[&str], other_properties: Value) -> Value {
    let mut properties = other_properties;
    for name in string_fields {
        properties[name] = json!({"type": "string"});
    }
    json!({"type": "object", "properties": properties})
}

fn deployment_config_schema() -> Value {
    // The defaults in `variables` are read apart from the document, and before any other.
    object_schema(&["apiVersion", "kind", "name", "uid"], json!({"variables": {DISCARD: true}}))
}

fn upload_spec_schema() -> Value {
    let globs = json!({"type": "array", "items": {"type": "string"}});
    let git = object_schema(&["url", "ref", "subpath"], json!({}));
    let sources = json!({"include": globs, "exclude": globs, "git": git});
    object_schema(&["apiVersion", "kind", "name", "rootdir", "project"], sources)
}

fn stored_kind_schema(kind: Kind) -> Value {
    let string_map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let mut schema = if kind.is_fission() {
        fissile_resources::schema::schema(kind)
    } else {
        // One schema serves both secrets and configmaps.
        let data = json!({
            "data": string_map,
            "stringData": string_map,
            "binaryData": string_map,
            "immutable": {"type": "boolean"},
        });
        object_schema(&["apiVersion", "kind", "type"], data)
    };

    let mut metadata = json!({"labels": string_map, "annotations": string_map});
    for key in SERVER_METADATA {
        metadata[key] = json!({DISCARD: true});
    }
    let properties = &mut schema["properties"];
    properties["metadata"] = object_schema(&["name", "namespace"], metadata);
    properties["status"] = json!({DISCARD: true});

    // These are a function's short forms, which only spec files have.
    if kind == Kind::FUNCTION {
        let package = &mut properties["spec"]["properties"]["package"]["properties"];
        for key in ["type", "url", "ref", "subpath", "entrypoint"] {
            package[key] = json!({"type": "string"});
        }
    }
    // A CRD can't be recursive, so the kind's own schema leaves the states of a branch open.
    if kind == Kind::WORKFLOW {
        let mut states = &mut properties["spec"]["properties"]["states"];
        let one_level = states.clone();
        for _ in 0..MAX_BRANCH_DEPTH {
            let branch = &mut states["additionalProperties"]["properties"]["branches"]["items"];
            states = &mut branch["properties"]["states"];
            *states = one_level.clone();
        }
    }
    schema
}
