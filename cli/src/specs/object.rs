//! One object of the specs: its short forms, its namespace and its defaults.

use anyhow::{Result, ensure};
use fissile_resources::{Archive, Faults, FunctionAlias, Kind, Resource};
use serde_json::{Map, Value, json};

use super::{
    canonical::canonical, document::Document, findings::Findings, key::ObjectKey, kinds::APPLY_ORDER,
    upload::UploadSpec,
};
use crate::{archives::git::Repository, json};

#[derive(Clone)]
pub(super) struct SpecObject {
    pub(super) kind: Kind,
    pub(super) document: Document,
    /// Whether the namespace came from the command line rather than the file.
    pub(super) has_command_namespace: bool,
}

/// Which namespace objects go to.
pub(crate) struct Placement<'a> {
    /// For the objects whose files name none.
    pub(crate) namespace: &'a str,
    /// Whether it is also for those whose files name another.
    pub(crate) force: bool,
}

/// What a function's `package: {type: git}` stands for.
pub(super) struct ImpliedPackage {
    pub(super) package: SpecObject,
    pub(super) upload: UploadSpec,
}

impl SpecObject {
    /// `None` for a kind that only spec files have.
    pub(super) fn new(document: Document) -> Option<Self> {
        let kind = APPLY_ORDER.into_iter().find(|kind| kind.name == document.kind)?;
        Some(Self { kind, document, has_command_namespace: false })
    }

    pub(super) fn value(&self) -> &Value {
        &self.document.value
    }

    pub(super) fn spec(&self) -> &Value {
        &self.document.value["spec"]
    }

    pub(super) fn key(&self) -> ObjectKey {
        ObjectKey::of(self.kind, self.value())
    }

    /// The package of a function that has one.
    pub(super) fn package_key(&self) -> Option<ObjectKey> {
        let name = json::text(&self.spec()["package"]["packageref"]["name"]);
        (!name.is_empty()).then(|| self.key().sibling(Kind::PACKAGE, &name))
    }

    /// The key that an alias has if it is named in full, as `<function>.<alias>`.
    pub(super) fn full_alias_key(&self) -> Option<ObjectKey> {
        let alias = FunctionAlias::from_json(self.value()).ok()?;
        let full_name = format!("{}.{}", alias.spec.function_name, alias.alias_name());
        Some(self.key().sibling(Kind::FUNCTION_ALIAS, &full_name))
    }

    /// Turns the short forms into the long ones, and returns the package that a function implies.
    pub(super) fn expand_short_forms(&mut self, findings: &mut Findings) -> Option<ImpliedPackage> {
        let name = self.key().name;
        let spec = self.document.value.get_mut("spec")?.as_object_mut()?;
        if let Some(environment @ Value::String(_)) = spec.get_mut("environment") {
            *environment = json!({"name": environment.take()});
        }
        if self.kind != Kind::FUNCTION {
            return None;
        }

        let package = spec.get_mut("package")?.as_object_mut()?;
        if let Some(entrypoint) = package.shift_remove("entrypoint") {
            package.entry("functionName").or_insert(entrypoint);
        }
        match replace_repository_with_reference(package, &name) {
            Ok(Some(repository)) => Some(self.implied_package(repository)),
            Ok(None) => None,
            Err(error) => {
                findings.error(&self.document, "spec.package", error);
                None
            }
        }
    }

    /// A package that has the function's name and environment, and its source in `repository`.
    fn implied_package(&self, repository: Repository) -> ImpliedPackage {
        let ObjectKey { namespace, name, .. } = self.key();
        let upload = UploadSpec::of_repository(format!("function/{namespace}/{name}"), repository);

        // It keeps the function's file and lines, so that errors point there.
        let mut package = Self { kind: Kind::PACKAGE, ..self.clone() };
        package.document.value = json!({
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"environment": self.spec()["environment"], "source": Archive::from_url(&upload.url(), "")},
        });
        ImpliedPackage { package, upload }
    }

    /// Fills in what files leave out, and returns whether the result is valid.
    pub(super) fn fill_in_and_validate(&mut self, placement: &Placement, findings: &mut Findings) -> bool {
        let ObjectKey { kind, namespace: written_namespace, name } = self.key();
        self.document.value["apiVersion"] = kind.api_version.into();
        self.document.value["kind"] = kind.name.into();

        self.has_command_namespace = placement.force || written_namespace.is_empty();
        let namespace = if self.has_command_namespace { placement.namespace } else { &written_namespace };
        self.set_namespace(namespace);
        fill_defaults(kind, &name, &mut self.document.value);

        let Err(Faults(faults)) = self.canonicalize_and_validate() else { return true };
        for fault in faults {
            findings.error(&self.document, &fault.field, &fault.message);
        }
        false
    }

    fn canonicalize_and_validate(&mut self) -> Result<(), Faults> {
        // The canonical form leaves out `paused: false`, but only a file that says so resumes a timer.
        let resumes = self.kind == Kind::TIME_TRIGGER && self.spec()["paused"] == false;
        self.document.value = canonical(self.kind, self.value())?;
        if resumes {
            self.document.value["spec"]["paused"] = false.into();
        }
        fissile_resources::validate_json(self.kind, self.value())
    }

    /// Sets the object's namespace, and that of its references, which must be the same.
    fn set_namespace(&mut self, namespace: &str) {
        let overrides_file = self.has_command_namespace;
        let set_in = |reference: &mut Value| {
            if reference.is_object() && (overrides_file || json::text(&reference["namespace"]).is_empty()) {
                reference["namespace"] = namespace.into();
            }
        };

        let value = &mut self.document.value;
        json::fields_mut(&mut value["metadata"]).insert("namespace".into(), namespace.into());
        for pointer in ["/spec/environment", "/spec/package/packageref"] {
            if let Some(reference) = value.pointer_mut(pointer)
                && !json::text(&reference["name"]).is_empty()
            {
                set_in(reference);
            }
        }
        for pointer in ["/spec/secrets", "/spec/configmaps"] {
            if let Some(Value::Array(references)) = value.pointer_mut(pointer) {
                references.iter_mut().for_each(set_in);
            }
        }
        // A watch's `spec.namespace` is the namespace that it watches.
        if self.kind == Kind::KUBERNETES_WATCH_TRIGGER
            && let Some(spec) = value.get_mut("spec")
        {
            set_in(spec);
        }
    }
}

/// If a function's `package` names a repository, takes that out and refers to `package_name` instead.
fn replace_repository_with_reference(
    package: &mut Map<String, Value>,
    package_name: &str,
) -> Result<Option<Repository>> {
    let mut take = |key: &str| json::text(&package.shift_remove(key).unwrap_or_default());
    let source_type = take("type");
    let repository = Repository { url: take("url"), revision: take("ref"), subpath: take("subpath") };
    if source_type.is_empty() && repository.url.is_empty() {
        return Ok(None);
    }

    let earlier_reference = package.insert("packageref".into(), json!({"name": package_name}));
    ensure!(source_type == "git", "its `type` must be `git`; other code needs a Package");
    ensure!(earlier_reference.is_none(), "give either `packageref` or `type: git`");
    repository.check()?;
    Ok(Some(repository))
}

fn fill_defaults(kind: Kind, name: &str, object: &mut Value) {
    // Kubernetes requires every container to have a name.
    for (parent, container_name) in [("/spec", name), ("/spec/runtime", name), ("/spec/builder", "builder")] {
        set_default(object, &format!("{parent}/container"), "name", container_name);
        set_default(object, &format!("{parent}/podspec/containers/0"), "name", container_name);
    }

    match kind {
        Kind::ENVIRONMENT => set_default(object, "/spec", "version", 3),
        Kind::FUNCTION => {
            set_default(object, "/spec", "InvokeStrategy", json!({}));
            set_default(object, "/spec/InvokeStrategy", "StrategyType", "execution");
            set_default(object, "/spec/InvokeStrategy", "ExecutionStrategy", json!({}));
            set_default(object, "/spec/InvokeStrategy/ExecutionStrategy", "ExecutorType", "poolmgr");
        }
        _ => {}
    }

    if let Some(Value::Object(reference)) = object.pointer_mut("/spec/functionref") {
        let reference_type =
            if reference.contains_key("functionweights") { "function-weights" } else { "name" };
        reference.entry("type").or_insert(reference_type.into());
    }
}

/// Sets a key that is absent or empty in the map at `pointer`, if there is such a map.
fn set_default(object: &mut Value, pointer: &str, key: &str, default: impl Into<Value>) {
    if let Some(Value::Object(map)) = object.pointer_mut(pointer)
        && map.get(key).is_none_or(|given| *given == "")
    {
        map.insert(key.into(), default.into());
    }
}
