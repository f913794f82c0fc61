//! The platform's variables and a single file's name, in the binary and Go runtimes.

use std::path::Path;

use fissile_environments::Runtime::{self, Binary, Go};
use serde_json::json;

use crate::builds::build;
use crate::support::{Host, Reply, request};

const VARIABLES_HEADER: &str = "x-fissile-variables";

async fn load(host: &Host, target: &str, package: &Path, header: (&str, &str)) -> Reply {
    let body = json!({"filepath": package, "variables": {"BOTH": "own"}});
    host.send(request("POST", target, &[header], &body.to_string())).await
}

/// The function answers with `ONLY` and `BOTH`.
async fn check_variables(runtime: Runtime, package: &Path) {
    let variables = (VARIABLES_HEADER, r#"{"ONLY": "caf\u00e9", "BOTH": "platform"}"#);
    for (target, expected) in [("/v2/specialize", "café platform"), ("/v3/specialize", "café own")] {
        let host = Host::start(runtime).await;
        let refusal = load(&host, target, package, (VARIABLES_HEADER, r#"{"ONLY": hunter2}"#)).await;
        assert!(refusal.status == 400 && !refusal.text.contains("hunter2"), "{refusal:?}");
        load(&host, target, package, variables).await.ok();
        assert_eq!(host.get("/").await.ok(), expected);
    }

    let shared_host = Host::start_many(runtime).await;
    load(&shared_host, "/v2/specialize", package, variables).await.ok();
    assert_eq!(shared_host.get("/").await.ok(), " ");
}

#[tokio::test]
async fn a_script_gets_the_platforms_variables_and_fails_under_its_own_name() {
    let host = Host::start(Binary).await;
    host.write(&[("source", r#"printf %s "$ONLY $BOTH""#), ("deployarchive", "no-such-program")]);
    check_variables(Binary, &host.path("source")).await;

    let name = ("x-fissile-file-name", "my%20boom.sh");
    load(&host, "/v2/specialize", &host.path("deployarchive"), name).await.ok();
    host.get("/").await.failure(&["127"]);
    assert!(host.log().contains("my boom.sh") && !host.log().contains("deployarchive"), "{}", host.log());
}

#[tokio::test]
#[ignore = "needs Go and a C compiler"]
async fn a_plugin_gets_the_platforms_variables_and_fails_under_its_own_name() {
    let source = r#"package main
import ("io"; "net/http"; "os")
var both = os.Getenv("ONLY") + " " + os.Getenv("BOTH")
func Handler(w http.ResponseWriter, r *http.Request) { io.WriteString(w, both) }"#;
    let host = Host::start(Go).await;
    host.write(&[("source", source), ("deployarchive", source)]);
    check_variables(Go, &build(Go, &host.path("source")).await).await;

    let name = ("x-fissile-file-name", "my%20boom.go");
    let reply = load(&host, "/v2/specialize", &host.path("deployarchive"), name).await;
    assert!(!reply.failure(&["my boom.go", "must be built"]).contains("deployarchive"));
}
