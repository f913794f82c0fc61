//! Routes that take every method.

use fissile_tests::{Platform, Reply, assert_has};
use serde_json::json;

use crate::with_shell;

async fn call(platform: &Platform, method: &str) -> Reply {
    Reply::of(platform.request(method.parse().unwrap(), "/f")).await
}

#[tokio::test]
async fn any_takes_unusual_methods_and_conflicts_with_every_other() {
    let platform = with_shell().await;
    platform.write("f.sh", "printf %s $REQUEST_METHOD");
    let created = platform.ok("fn create --name f --env sh --code f.sh --url /f --method any").await;
    assert_has(&created, &["route created: ANY /f -> f"]);
    platform.serves("/f", "GET").await;
    for method in ["DELETE", "OPTIONS", "PROPFIND"] {
        assert_eq!(call(&platform, method).await.body, method);
    }
    assert_has(&platform.ok("route list").await, &[" ANY "]);

    let refused = platform.fails("route create --name other --url /f --method PUT --function f").await;
    assert_has(&refused, &["RouteConflict"]);
    assert_has(&platform.fails("route create --url /g --method ALL --function f").await, &["or ANY"]);
}

#[tokio::test]
async fn a_spec_may_say_any() {
    let platform = with_shell().await;
    platform.write("f.sh", "printf %s $REQUEST_METHOD");
    platform.ok("fn create --name f --env sh --code f.sh").await;
    platform.ok("spec init").await;
    let write_route = |field: &str, methods| {
        let spec = json!({"relativeurl": "/f", field: methods, "functionref": {"name": "f"}});
        let route = json!({"kind": "HTTPTrigger", "metadata": {"name": "r"}, "spec": spec});
        platform.write("specs/route.yaml", route.to_string());
    };

    write_route("methods", json!(["Any"]));
    platform.ok("spec apply").await;
    platform.serves("/f", "GET").await;
    assert_eq!(call(&platform, "MKCOL").await.body, "MKCOL");
    write_route("method", json!("ANY"));
    assert_eq!(platform.ok("spec apply").await, "Everything up to date.\n");
    write_route("methods", json!(["ANY", "FETCH"]));
    assert_has(&platform.fails("spec apply").await, &["FETCH"]);
}
