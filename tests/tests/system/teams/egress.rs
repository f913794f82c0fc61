//! The operator's limit on where users' URLs and brokers may be. Every address here is a listener of the test's own.

use fissile_tests::{Platform, Project, assert_has, until};
use futures_util::FutureExt;
use tokio::net::TcpListener;

use super::move_in;

const REFUSAL: &str = "--egress";

#[tokio::test]
async fn a_refused_address_gets_no_connection_from_a_package_a_trigger_or_a_policy() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let platform = Platform::start_in(Project::default(), "--egress-deny 127.0.0.0/8,::1").await;
    move_in(&platform, "default").await;
    let shows_refusal = async |line: &str| {
        until(line, async || {
            let object = platform.json(line).await.to_string();
            if object.contains(REFUSAL) { Ok(()) } else { Err(object) }
        })
        .await;
    };

    for (name, host) in [("by-number", "127.0.0.1"), ("by-name", "localhost")] {
        let package = serde_json::json!({
            "metadata": {"name": name},
            "spec": {
                "environment": {"name": "sh", "namespace": "default"},
                "deployment": {"type": "url", "url": format!("http://{host}:{port}/code.sh")},
            },
        });
        let create = platform.api(reqwest::Method::POST, "/apis/fission.io/v1/namespaces/default/packages");
        assert_eq!(create.json(&package).send().await.unwrap().status(), 201);
        platform.ok(&format!("fn create --name {name} --pkg {name}")).await;
        platform.fails(&format!("fn test --name {name}")).await;
        shows_refusal(&format!("fn getmeta --name {name}")).await;

        let broker =
            format!("--mqtype nats-jetstream --metadata natsServer={host}:{port} --metadata stream=s");
        platform.ok(&format!("mqt create --name {name} --function name --topic t {broker}")).await;
        shows_refusal(&format!("mqt get --name {name}")).await;

        platform.ok(&format!("access create --name {name} --auth-url http://{host}:{port}/")).await;
        platform.ok(&format!("route create --url /{name} --function name --access {name}")).await;
        assert_eq!(platform.get(&format!("/{name}")).await.status, 503);
    }
    assert_has(&platform.process.log(), &["authorization service", REFUSAL]);
    assert!(listener.accept().now_or_never().is_none());
}
