//! A sticky key reaches the same instance through every listener.

use std::collections::HashSet;

use fissile_protocol::feed::function::Sticky;

use crate::{harness::*, wire::*, work::*};

#[tokio::test]
async fn a_key_reaches_one_instance_by_route_by_name_and_by_call() {
    let mut router = Router::cold(command(&CALL_LISTEN)).await;
    router
        .apply(function("f", |function| function.sticky = Some(Sticky::StickyQueryParameter("room".into()))))
        .await;
    for _ in 0..4 {
        router.apply([endpoint("f", Instance::new().await.echo(), 10)]).await;
    }
    // An instance is sent its own address as `Host`.
    let instance_of =
        |reply: Message| reply.text().lines().find(|line| line.starts_with("Host:")).unwrap().to_owned();

    let token_header = format!("X-Fissile-Token: {}\r\n", token());
    let mut used = HashSet::new();
    for room in 0..20 {
        let instance = instance_of(router.ask(get(&format!("/f?room={room}"))).await);
        let target = format!("/fission-function/default/f?room={room}");
        assert_eq!(instance_of(router.ask_at("internal", signed("GET", &target, "", "")).await), instance);
        assert_eq!(
            instance_of(router.ask_at("calls", request("GET", &target, &token_header, "")).await),
            instance
        );
        used.insert(instance);
    }
    assert!(used.len() > 1);
}
