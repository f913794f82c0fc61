//! What the backend writes when things go wrong, against an API server that records its calls.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use fissile_test_wait::soon;
use http::{Method, StatusCode};
use k8s_openapi::api::apps::v1::Deployment;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::adopt::adopt_pods;
use super::claim::claim_pod;
use super::desired::{DesiredGroup, Manifest};
use super::group::{Group, PendingDetach, PodRole};
use super::observed::Observed;
use super::reconcile::Reconciler;
use super::summary::PodKind;
use super::tests::{desired_group, summarize, template};
use super::{Config, Pods, merge};
use crate::event::Event;
use crate::{Fingerprint, HostId, Notices};

const POD: &str = "/api/v1/namespaces/team/pods/p";

/// A request to the API server other than a GET.
struct Write {
    /// The method and the path.
    call: String,
    body: Value,
}

/// A backend with one pool, whose Deployment exists and is as wanted.
struct Fixture {
    backend: Pods,
    desired: Arc<DesiredGroup>,
    notices: Notices,
    events: mpsc::UnboundedReceiver<Event>,
    writes: Arc<Mutex<Vec<Write>>>,
    /// Whether the API server fails the calls about the pod.
    fails_pod_calls: Arc<AtomicBool>,
}

impl Fixture {
    fn new(environment_exists: bool) -> Self {
        let writes = Arc::<Mutex<Vec<Write>>>::default();
        let record = writes.clone();
        let fails_pod_calls = Arc::<AtomicBool>::default();
        let must_fail = fails_pod_calls.clone();
        let api = axum::Router::new().fallback(async move |request: Request| {
            let (head, body) = request.into_parts();
            if head.method != Method::GET {
                let body = serde_json::from_slice(&axum::body::to_bytes(body, 1 << 20).await.unwrap());
                let call = format!("{} {}", head.method, head.uri.path());
                record.lock().push(Write { call, body: body.unwrap() });
            }
            if head.uri.path() == POD && must_fail.load(Relaxed) {
                return (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"status": "Failure", "code": 500})));
            }
            // The garbage collector takes a Deployment away with its environment. No Service exists.
            let is_missing = head.method == Method::PATCH && head.uri.path().contains("/services/");
            if (environment_exists && !is_missing) || head.uri.path() == POD || head.method == Method::POST {
                (
                    StatusCode::OK,
                    Json(json!({"metadata": {"uid": "1234-abcd-5678"}, "spec": {"replicas": 1}})),
                )
            } else {
                (StatusCode::NOT_FOUND, Json(json!({"status": "Failure", "code": 404})))
            }
        });
        let config = Config::new(kube::Client::new(api, "fission"), Default::default(), "secret", "fissile");
        let backend = Pods::new(config).unwrap();
        let desired = Arc::new(desired_group(json!({}), None).unwrap());
        let mut group = Group::new(Instant::now());
        group.set_service_target(desired.clone());
        drop(group.set_desired(desired.clone()));
        let deployment = observed(&deployment_json(&desired));
        group.objects.deployment.written = Some(deployment.fingerprint);
        group.objects.deployment.observe(deployment);

        let (sender, events) = mpsc::unbounded_channel();
        let notices = Notices(sender);
        backend.cluster.state.lock().groups.insert(desired.name.clone(), group);
        backend.cluster.state.lock().notices = Some(notices.clone());
        Self { backend, desired, notices, events, writes, fails_pod_calls }
    }

    fn group<T>(&self, action: impl FnOnce(&mut Group) -> T) -> T {
        action(self.backend.cluster.state.lock().groups.get_mut(&self.desired.name).unwrap())
    }

    /// Reports the pod `p`, which is ready but for `changes`.
    fn see_pod(&self, changes: Value) {
        let mut pod = template(&self.desired).clone();
        let running = |name| json!({"name": name, "ready": true, "state": {"running": {}}});
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [running("py"), running("fetcher")],
            "podIP": "127.0.0.1",
        });
        merge(
            &mut pod,
            &json!({"metadata": {"name": "p", "namespace": "team", "uid": "u"}, "status": status}),
        );
        merge(&mut pod, &changes);
        let mut pod = summarize(&pod);
        // Nothing is sent to the fetcher of a pod whose test has given it no address of its own.
        if changes["status"]["podIP"].is_null() {
            pod.kind = PodKind::Container { port: 80, service: String::new(), ready_since: String::new() };
        }
        self.group(|group| group.observe_pod(pod, &self.notices));
    }

    fn see_deployment(&self, deployment: &Value) {
        self.group(|group| group.objects.deployment.observe(observed(deployment)));
    }

    fn set_role(&self, role: PodRole) {
        self.group(|group| group.pods.get_mut("p").unwrap().role = role);
    }

    /// Returns the method and path of each write.
    async fn reconcile(&self) -> Vec<String> {
        self.writes.lock().clear();
        let reconciler =
            Reconciler { cluster: self.backend.cluster.clone(), name: self.desired.name.clone() };
        let outcome = reconciler.reconcile(Instant::now()).await;
        assert_eq!(outcome.is_err(), self.fails_pod_calls.load(Relaxed), "{outcome:?}");
        self.writes.lock().iter().map(|write| write.call.clone()).collect()
    }
}

fn deployment_json(desired: &DesiredGroup) -> Value {
    let mut deployment = json!(desired.deployment.to_object::<Deployment>());
    deployment["spec"]["replicas"] = 1.into();
    deployment
}

fn observed(deployment: &Value) -> Observed<Deployment> {
    serde_json::from_value(deployment.clone()).unwrap()
}

/// A loopback address of its own, since a fetcher's port is fixed.
fn unused_address() -> Ipv4Addr {
    Ipv4Addr::new(127, 77, fastrand::u8(..), fastrand::u8(1..255))
}

fn not_ready(reason: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]}})
}

#[tokio::test]
async fn a_pool_pod_is_deleted_only_if_its_replacement_is_wanted() {
    for environment_exists in [true, false] {
        let fixture = Fixture::new(environment_exists);
        fixture.see_pod(json!({}));
        fixture.set_role(PodRole::Retired);
        let calls = [fixture.reconcile().await, fixture.reconcile().await].concat();
        assert_eq!(calls.contains(&format!("DELETE {POD}")), environment_exists, "{calls:?}");
    }
}

#[tokio::test]
async fn a_deployment_does_not_shrink_while_a_pod_in_use_has_yet_to_leave_it() {
    let fixture = Fixture::new(true);
    let mut large = deployment_json(&fixture.desired);
    large["spec"]["replicas"] = 3.into();
    fixture.see_deployment(&large);
    fixture.see_pod(json!({}));
    fixture.set_role(PodRole::Claimed { host: HostId::unique(), leaving: false });
    let detach = PendingDetach { patch: json!({}), due: Instant::now() };
    fixture.group(|group| group.pods.get_mut("p").unwrap().pending_detach = Some(detach));

    fixture.fails_pod_calls.store(true, Relaxed);
    assert_eq!(fixture.reconcile().await, [format!("PATCH {POD}")]);

    fixture.fails_pod_calls.store(false, Relaxed);
    let deployment = format!("/apis/apps/v1/namespaces/team/deployments/{}", fixture.desired.name.name);
    assert_eq!(fixture.reconcile().await, [format!("PATCH {POD}"), format!("PATCH {deployment}")]);
}

#[tokio::test]
async fn a_function_owns_its_pod_only_once_the_replica_set_has_released_it() {
    let fixture = Fixture::new(true);
    let owner =
        |kind| json!([{"apiVersion": "v1", "kind": kind, "name": "o", "uid": "o", "controller": true}]);
    fixture.see_pod(json!({"metadata": {"ownerReferences": owner("ReplicaSet")}}));
    fixture.set_role(PodRole::Claimed { host: HostId::unique(), leaving: false });
    let labels = json!({"managed": "false"});
    let patch = json!({"metadata": {"labels": labels, "ownerReferences": owner("Function")}});
    let detach = PendingDetach { patch: patch.clone(), due: Instant::now() };
    fixture.group(|group| group.pods.get_mut("p").unwrap().pending_detach = Some(detach));
    let patches_of_a_pass = async || {
        let reconciler =
            Reconciler { cluster: fixture.backend.cluster.clone(), name: fixture.desired.name.clone() };
        reconciler.reconcile(Instant::now()).await.unwrap();
        let writes = std::mem::take(&mut *fixture.writes.lock());
        let of_the_pod = writes.into_iter().filter(|write| write.call.ends_with(POD));
        of_the_pod.map(|write| write.body).collect::<Vec<_>>()
    };

    assert_eq!(patches_of_a_pass().await, [json!({"metadata": {"labels": labels}})]);
    assert!(patches_of_a_pass().await.is_empty());

    fixture.see_pod(json!({"metadata": {"labels": labels}}));
    assert_eq!(patches_of_a_pass().await, [patch]);
    assert!(patches_of_a_pass().await.is_empty());
}

#[tokio::test]
async fn the_pods_of_a_deleted_deployment_are_left_to_the_garbage_collector() {
    let fixture = Fixture::new(true);
    fixture.see_pod(json!({}));
    fixture.set_role(PodRole::Retired);
    fixture.group(Group::abandon);
    let deployment = format!("/apis/apps/v1/namespaces/team/deployments/{}", fixture.desired.name.name);
    assert_eq!(fixture.reconcile().await, [format!("DELETE {deployment}")]);
    fixture.see_pod(json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    assert_eq!(fixture.reconcile().await, [format!("DELETE {POD}")]);
}

#[tokio::test]
async fn a_deployment_that_went_with_its_environment_is_not_made_again() {
    let fixture = Fixture::new(false);
    fixture.group(|group| group.objects.deployment.latest = None);
    let calls = fixture.reconcile().await;
    assert!(!calls.iter().any(|call| call.starts_with("POST")), "{calls:?}");
}

#[tokio::test]
async fn a_host_on_a_lost_node_is_left_and_an_unclaimed_pod_there_is_deleted() {
    let mut fixture = Fixture::new(true);
    let host = HostId::unique();
    fixture.see_pod(json!({}));
    fixture.set_role(PodRole::Claimed { host, leaving: false });
    fixture.see_pod(not_ready("ReadinessGatesNotReady"));
    assert!(fixture.events.try_recv().is_err());
    fixture.see_pod(not_ready(""));
    assert!(matches!(fixture.events.try_recv(), Ok(Event::HostLeaving { host: left }) if left == host));
    assert_eq!(fixture.reconcile().await, [""; 0]);

    fixture.set_role(PodRole::Free);
    assert_eq!(fixture.reconcile().await, [format!("DELETE {POD}")]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_answers_no_probe_is_given_up() {
    let fixture = Fixture::new(true);
    let ip = unused_address();
    let _never_accepts = TcpListener::bind((ip, crate::fetcher::PORT)).await.unwrap();
    fixture.see_pod(json!({"status": {"podIP": ip}}));
    let plan = &fixture.desired.plan;
    fixture
        .backend
        .cluster
        .state
        .lock()
        .group_of_plan
        .insert(plan.name.clone(), fixture.desired.name.clone());
    for (seconds, role) in [(30, PodRole::Free), (30, PodRole::Retired)] {
        let claim = claim_pod(&fixture.backend.cluster, HostId::unique(), plan);
        tokio::time::timeout(Duration::from_secs(seconds), claim).await.unwrap_err();
        assert_eq!(fixture.group(|group| group.pods["p"].role), role);
    }
}

#[tokio::test]
async fn a_new_leader_keeps_a_pod_whose_fetcher_is_silent_and_adopts_it_when_it_answers() {
    let mut fixture = Fixture::new(true);
    let ip = unused_address();
    let fetcher = TcpListener::bind((ip, crate::fetcher::PORT)).await.unwrap();
    fixture.see_pod(json!({"metadata": {"labels": {"managed": "false"}}, "status": {"podIP": ip}}));
    assert!(adopt_pods(&fixture.backend.cluster).await.is_empty());
    assert_eq!(fixture.reconcile().await, [""; 0]);

    let note = json!({"function": "hello", "revision": Fingerprint::of(["one"]).to_string()});
    let state = json!({"tenants": {"": {"loaded": true, "note": note}}});
    tokio::spawn(axum::serve(fetcher, axum::Router::new().fallback(async || Json(state))).into_future());
    let Some(Event::SurvivorFound(survivor)) = soon(fixture.events.recv()).await else {
        panic!("it was not adopted")
    };
    assert_eq!((&*survivor.function.name, survivor.endpoint.address), ("hello", format!("{ip}:8888")));
}

#[tokio::test]
async fn a_deployment_is_restricted_once_pod_security_refuses_its_pods() {
    let fixture = Fixture::new(true);
    assert_eq!(fixture.reconcile().await, [""; 0]);
    let message = r#"pods "p" is forbidden: violates PodSecurity "restricted:latest": runAsNonRoot != true"#;
    let status = json!({"conditions": [{"type": "ReplicaFailure", "status": "True", "message": message}]});
    let mut deployment = deployment_json(&fixture.desired);
    deployment["status"] = status;
    fixture.see_deployment(&deployment);
    fixture.reconcile().await;
    let spec = fixture.writes.lock()[0].body[0]["value"].clone();
    let pod = &spec["template"]["spec"];
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert_eq!(pod["containers"][0]["securityContext"]["capabilities"]["drop"], json!(["ALL"]));

    let next_leader = Fixture::new(true);
    next_leader.see_deployment(&json!({"metadata": {}, "spec": spec}));
    next_leader.reconcile().await;
    assert_eq!(next_leader.writes.lock()[0].body[0]["value"], spec);
}

#[tokio::test]
async fn an_edit_to_a_field_that_we_have_no_type_for_is_undone() {
    let fixture = Fixture::new(true);
    let mut deployment = deployment_json(&fixture.desired);
    deployment["spec"]["template"]["spec"]["futurePodField"] = true.into();
    fixture.see_deployment(&deployment);

    assert_eq!(fixture.reconcile().await.len(), 1);
    assert_eq!(fixture.writes.lock()[0].body[0]["value"], deployment_json(&fixture.desired)["spec"]);
}

#[tokio::test]
async fn a_missing_object_is_created_with_the_fields_that_we_have_no_type_for() {
    let fixture = Fixture::new(true);
    let mut desired = desired_group(json!({}), None).unwrap();
    let spec = json!({"futureServiceField": true});
    desired.service = Some(Manifest { metadata: desired.deployment.metadata.clone(), spec: spec.clone() });
    fixture.group(|group| group.set_service_target(Arc::new(desired)));

    let services = "/api/v1/namespaces/team/services";
    let name = &fixture.desired.name.name;
    assert_eq!(fixture.reconcile().await, [format!("PATCH {services}/{name}"), format!("POST {services}")]);
    assert_eq!(fixture.writes.lock()[1].body["spec"], spec);
    assert_eq!(fixture.reconcile().await, [""; 0]);
}
