//! What routers are told of access policies.

use fissile_protocol::{feed::change::Kind, signing::digest};
use fissile_resources::{
    AccessPolicy, ApiKeys, ByteString, FunctionReference, HttpTrigger, Resource, Secret,
};

use crate::harness::Daemon;

#[tokio::test]
async fn routers_get_only_the_digests_of_keys() {
    let daemon = Daemon::start().await;
    let mut router = daemon.router().await;
    let mut secret = Secret::named("default", "keys");
    secret.data = Some([("acme".into(), ByteString("the-key-of-acme-0123\n".into()))].into());
    daemon.store.create(&secret).await.unwrap();
    let mut policy = AccessPolicy::named("default", "partners");
    policy.spec.api_keys = Some(ApiKeys { secret: "keys".into(), ..ApiKeys::default() });
    daemon.store.create(&policy).await.unwrap();

    let sent =
        router.expect(|change| if let Kind::PutPolicy(policy) = change { Some(policy) } else { None }).await;
    assert!(!format!("{sent:?}").contains("the-key"));
    assert_eq!(sent.api_keys.unwrap().keys[0].sha256, digest(b"the-key-of-acme-0123")[..]);
}

#[tokio::test]
async fn a_router_that_knows_nothing_of_policies_is_sent_to_a_function_that_always_fails() {
    let daemon = Daemon::start().await;
    daemon.function("f", "true", |_| {}).await;
    let mut router = daemon.router().await;
    let mut trigger = HttpTrigger::named("default", "guarded");
    trigger.spec.relative_url = "/guarded".into();
    trigger.spec.methods = vec!["GET".into()];
    trigger.spec.function_ref = FunctionReference::named("f");
    trigger.spec.access_policy = "staff".into();
    daemon.store.create(&trigger).await.unwrap();

    let mut failing = None;
    let route = router.expect(|change| match change {
        Kind::SetAvailability(set) if set.failure.is_some() => {
            failing = set.function;
            None
        }
        Kind::PutRoute(route) => Some(route),
        _ => None,
    });
    let route = route.await;
    assert_eq!(route.targets.iter().map(|target| &target.function).collect::<Vec<_>>(), [&failing]);
    assert_ne!(failing.as_ref().unwrap().name, "f");
    assert_eq!(route.guard.unwrap().targets[0].function.as_ref().unwrap().name, "f");

    // Such a router may still ask for an instance.
    let stand_in = failing.unwrap();
    router.hold(&stand_in.name, 1).await;
    daemon.store.delete::<HttpTrigger>("default", "guarded").await.unwrap();
    let removed = router.expect(|change| match change {
        Kind::PutEndpoint(endpoint) => panic!("{endpoint:?}"),
        Kind::RemoveFunction(name) => Some(name),
        _ => None,
    });
    assert_eq!(removed.await, stand_in);
}
