//! The CRDs' list keys and rules, on a real API server.

use std::time::Duration;

use fissile_resources::{Kind, schema};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use crate::samples::{self, Expected, Sample};

/// The kinds in an API group of their own, so that tests can change their CRDs side by side.
struct Group {
    client: kube::Client,
    name: String,
}

fn kinds() -> impl Iterator<Item = Kind> {
    Kind::STORED.into_iter().filter(|kind| kind.is_fission())
}

fn samples() -> impl Iterator<Item = Sample> {
    samples::all().into_iter().filter(|sample| sample.kind.is_fission())
}

impl Group {
    async fn new() -> Self {
        crate::cluster::test_kubeconfig();
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = kube::Client::try_default().await.unwrap();
        Self { client, name: format!("rules-{}.fissile.test", fastrand::u32(..)) }
    }

    fn crds(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
        Api::all_with(self.client.clone(), &ApiResource::from_gvk(&kind))
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        let name = GroupVersionKind::gvk(&self.name, "v1", kind.name);
        let resource = ApiResource::from_gvk_with_plural(&name, kind.plural);
        if kind.is_namespaced() {
            Api::namespaced_with(self.client.clone(), "default", &resource)
        } else {
            Api::all_with(self.client.clone(), &resource)
        }
    }

    /// Installs or replaces the CRDs with the schemas that `schema_of` gives, and waits until they are in
    /// force.
    async fn install(&self, schema_of: fn(Kind) -> Value) {
        // A field with a default shows which schema the server is using.
        let mark = format!("mark{}", fastrand::u32(..));
        for kind in kinds() {
            let mut schema = schema_of(kind);
            schema["properties"][&mark] = json!({"type": "boolean", "default": true});
            let name = format!("{}.{}", kind.plural, self.name);
            let mut crd = schema::crd(kind);
            crd["metadata"]["name"] = name.as_str().into();
            crd["spec"]["group"] = self.name.as_str().into();
            crd["spec"]["names"] = json!({"kind": kind.name, "plural": kind.plural});
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
            self.crds().patch(&name, &PatchParams::apply("test"), &Patch::Apply(crd)).await.unwrap();
        }
        let all: Vec<_> = samples().collect();
        for kind in kinds() {
            let valid = all.iter().find(|sample| sample.kind == kind).unwrap();
            let in_force = async {
                while !self.create(valid, true).await.is_ok_and(|object| object.data[&mark] == true) {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::time::timeout(Duration::from_secs(120), in_force).await.unwrap();
        }
    }

    async fn remove(self) {
        for kind in kinds() {
            self.crds().delete(&format!("{}.{}", kind.plural, self.name), &Default::default()).await.unwrap();
        }
    }

    fn typed(&self, kind: Kind, mut object: Value) -> Value {
        object["apiVersion"] = format!("{}/v1", self.name).into();
        object["kind"] = kind.name.into();
        object
    }

    async fn create(&self, sample: &Sample, dry_run: bool) -> kube::Result<DynamicObject> {
        let object = serde_json::from_value(self.typed(sample.kind, sample.object.clone())).unwrap();
        self.api(sample.kind).create(&PostParams { dry_run, ..PostParams::default() }, &object).await
    }

    async fn apply(&self, kind: Kind, name: &str, manager: &str, spec: Value) -> kube::Result<DynamicObject> {
        let object = self.typed(kind, json!({"metadata": {"name": name}, "spec": spec}));
        self.api(kind).patch(name, &PatchParams::apply(manager).force(), &Patch::Apply(object)).await
    }
}

fn with_rules(kind: Kind) -> Value {
    schema::crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

#[tokio::test]
#[ignore = "needs the test cluster: run under `tests/cluster/cluster exec`"]
async fn a_cluster_refuses_what_our_validation_does_and_names_the_field() {
    let group = Group::new().await;
    group.install(with_rules).await;
    let mut wrong = Vec::new();
    for sample in samples() {
        // Of a list or of the labels, a cluster may name the whole and not the item.
        let field = sample.field.split('[').next().unwrap().replace("labels.a", "labels");
        let is_bad = matches!(sample.expected, Expected::Bad | Expected::BadOnACluster);
        match group.create(&sample, true).await {
            Ok(_) if !is_bad => {}
            Err(kube::Error::Api(status))
                if is_bad
                    && status.code == 422
                    && status.message.contains(&field)
                    && !status.message.contains("evaluating rule") => {}
            outcome => wrong.push(format!("{sample}: {:.600}", format!("{outcome:?}"))),
        }
    }
    group.remove().await;
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs the test cluster: run under `tests/cluster/cluster exec`"]
async fn a_cluster_updates_objects_that_were_stored_before_the_rules() {
    let group = Group::new().await;
    group.install(schema::schema).await;
    let mut stored = Vec::new();
    for (number, mut sample) in samples().enumerate() {
        sample.object["metadata"]["name"] = format!("stored-{number}").into();
        match group.create(&sample, false).await {
            Ok(object) => stored.push((sample, object)),
            Err(error) => assert_eq!(sample.expected, Expected::Bad, "{sample}: {error}"),
        }
    }
    assert!(stored.iter().filter(|(sample, _)| sample.expected == Expected::Bad).count() > 50);

    group.install(with_rules).await;
    let mut wrong = Vec::new();
    for (sample, before) in stored {
        let api = group.api(sample.kind);
        let name = before.metadata.name.as_deref().unwrap();
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        let edit = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"edited": true}});
        if sample.expected == Expected::Good {
            assert_eq!(api.get(name).await.unwrap().data["spec"], before.data["spec"], "{sample}");
        }
        for (step, outcome) in [
            ("status", api.patch_status(name, &PatchParams::default(), &Patch::Merge(status)).await),
            ("patch", api.patch(name, &PatchParams::default(), &Patch::Merge(edit)).await),
            ("apply", group.apply(sample.kind, name, "later", json!({"applied": true})).await),
        ] {
            wrong
                .extend(outcome.err().map(|error| format!("{step} of {sample}: {:.600}", error.to_string())));
        }
    }
    group.remove().await;
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs the test cluster: run under `tests/cluster/cluster exec`"]
async fn a_cluster_merges_the_lists_of_two_appliers_and_checks_their_updates() {
    let group = Group::new().await;
    group.install(with_rules).await;
    let spec = |names: &[&str]| {
        let items: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        json!({
            "environment": {"name": "e"},
            "package": {"packageref": {"name": "p"}},
            "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MaxScale": 1}},
            "secrets": items, "configmaps": items, "env": items, "podspec": {"volumes": items},
        })
    };
    let apply = async |manager, spec| group.apply(Kind::FUNCTION, "f", manager, spec).await;
    apply("first", spec(&["a"])).await.unwrap();
    assert_eq!(apply("second", spec(&["b"])).await.unwrap().data["spec"], spec(&["a", "b"]));
    assert_eq!(apply("first", spec(&[])).await.unwrap().data["spec"], spec(&["b"]));

    // Only a rule that was broken already is forgiven.
    let mut broken = spec(&[]);
    broken["InvokeStrategy"]["ExecutionStrategy"]["MinScale"] = 2.into();
    let refusal = apply("first", broken).await.unwrap_err().to_string();
    assert!(refusal.contains("must be at least 1, and at least MinScale"), "{refusal}");
    group.remove().await;
}
