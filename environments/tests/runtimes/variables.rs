//! A function's own variables, given with its load.

use std::path::{Path, PathBuf};

use fissile_environments::Runtime;
use serde_json::{Value, json};

use crate::builds::build;
use crate::support::{Host, Reply, SCRIPTED, request};

const SECRET: &str = "hunter2";
const AWKWARD_TEXT: &str = "a,b=c $(HOME) \"é\"\n\\";

/// The source of a function that answers with `WORD` as it was at import, `WORD` as a child process gets
/// it, and the hour at which 1970 began.
fn reporting(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Python => {
            r#"
import os, subprocess, time
WORD = os.environ["WORD"]
def main():
    child = subprocess.check_output('printf %s "$WORD"', shell=True).decode()
    return f"{WORD}|{child}|{time.localtime(0).tm_hour}"
"#
        }
        Runtime::Node => {
            r#"
const { WORD } = process.env;
module.exports = async () => {
  const child = require("node:child_process").execSync('printf %s "$WORD"');
  return { status: 200, body: `${WORD}|${child}|${new Date(0).getHours()}` };
};"#
        }
        Runtime::Go => {
            r#"package main
import ("fmt"; "net/http"; "os"; "os/exec"; "time")
var word = os.Getenv("WORD")
func Handler(w http.ResponseWriter, r *http.Request) {
    child, _ := exec.Command("sh", "-c", `printf %s "$WORD"`).Output()
    fmt.Fprintf(w, "%s|%s|%d", word, child, time.Unix(0, 0).Hour())
}"#
        }
        _ => r#"printf '%s|%s|%s' "$WORD" "$(sh -c 'printf %s "$WORD"')" "$(date +%z | cut -c3)""#,
    }
}

async fn package(runtime: Runtime, host: &Host) -> PathBuf {
    host.write(&[("source", reporting(runtime))]);
    if runtime == Runtime::Go { build(runtime, &host.path("source")).await } else { host.path("source") }
}

async fn load(host: &Host, package: &Path, variables: Value) -> Reply {
    host.post_json("/v3/specialize", &json!({"filepath": package, "variables": variables})).await
}

#[track_caller]
fn assert_refused(reply: Reply, cause: &str) {
    assert_eq!(reply.status, 400, "{reply:?}");
    assert!(reply.text.contains(cause) && !reply.text.contains(SECRET), "{reply:?}");
}

async fn check_variables(runtime: Runtime) {
    let host = Host::start_with(runtime, false, &[("WORD", "the host's"), ("TZ", "UTC")]).await;
    let package = package(runtime, &host).await;

    // JSON takes six bytes for each of these.
    let filler = "\u{1}".repeat(100 << 10);
    let mut variables = json!({"A": filler, "B": filler, "C": filler, "D": filler, "E": filler, "F": filler});
    assert_refused(load(&host, &package, variables.clone()).await, "limit of 512 KiB");
    assert_refused(load(&host, &package, json!({"WORD": format!("{SECRET}\0")})).await, "WORD");
    assert_refused(load(&host, &package, json!({format!("WORD={SECRET}"): ""})).await, "name");
    assert_refused(load(&host, &package, json!({"WORD": [SECRET]})).await, "");
    assert_refused(load(&host, &package, json!(SECRET)).await, "");
    let malformed = format!(r#"{{"variables": {{"WORD": {SECRET}}}}}"#);
    assert_refused(
        host.send(request("POST", "/v3/specialize", &[], &malformed)).await,
        "invalid request body",
    );

    variables["F"] = "".into();
    variables["WORD"] = AWKWARD_TEXT.into();
    variables["TZ"] = "Asia/Tokyo".into();
    load(&host, &package, variables).await.ok();
    let expected = format!("{AWKWARD_TEXT}|{AWKWARD_TEXT}|9");
    assert_eq!(host.get("/").await.ok(), expected, "{runtime}");

    assert_refused(load(&host, &package, json!({"WORD": SECRET})).await, "already loaded");
    assert_eq!(host.get("/").await.ok(), expected, "{runtime}");
    assert_eq!(host.log(), "", "{runtime}");

    let shared_host = Host::start_many(runtime).await;
    assert_refused(load(&shared_host, &package, json!({"WORD": SECRET})).await, "many functions");
}

/// A failed load may have left the variables in the process.
async fn check_host_is_not_used_again(runtime: Runtime) {
    let host = Host::start(runtime).await;
    let failure = load(&host, &host.path("absent"), json!({"WORD": SECRET})).await.failure(&["o such file"]);
    assert!(!failure.contains(SECRET) && !host.log().contains(SECRET));
    assert_refused(host.load(&host.path("another"), "", "").await, "failed to load");
}

#[tokio::test]
async fn variables_are_set_before_the_code_runs_or_are_refused_without_being_shown() {
    for runtime in SCRIPTED {
        check_variables(runtime).await;
    }
}

#[tokio::test]
async fn the_variables_of_a_failed_load_reach_no_other_function() {
    check_host_is_not_used_again(Runtime::Python).await;
    check_host_is_not_used_again(Runtime::Node).await;

    let host = Host::start(Runtime::Binary).await;
    load(&host, &host.path("absent"), json!({"WORD": SECRET})).await.failure(&[]);
    host.load_file("printf %s \"${WORD-unset}\"", "").await.ok();
    assert_eq!(host.get("/").await.ok(), "unset");
}

#[tokio::test]
#[ignore = "needs Go and a C compiler"]
async fn go_takes_variables_too() {
    check_variables(Runtime::Go).await;
    check_host_is_not_used_again(Runtime::Go).await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn workers_get_the_variables() {
    let host = Host::start(Runtime::Python).await;
    let package = package(Runtime::Python, &host).await;
    let variables = json!({"WORD": "w", "TZ": "Asia/Tokyo"});
    let body = json!({"filepath": package, "workers": 2, "timeoutSeconds": 60, "variables": variables});
    host.post_json("/v2/workers", &body).await.ok();
    assert_refused(load(&host, &package, json!({"WORD": SECRET})).await, "already loaded");
    assert_eq!(host.get("/").await.ok(), "w|w|9");
}

#[tokio::test]
async fn python_follows_tmpdir_and_sentrys_settings() {
    let source = "import sentry_sdk, tempfile\n\
                  def main(): return tempfile.gettempdir() + ' ' + sentry_sdk.get_client().options['release']";
    let host = Host::start(Runtime::Python).await;
    host.write(&[("source", source), ("scratch/file", "")]);
    let variables = json!({"TMPDIR": host.path("scratch"), "SENTRY_RELEASE": "r7"});
    load(&host, &host.path("source"), variables).await.ok();
    assert_eq!(host.get("/").await.ok(), format!("{} r7", host.path("scratch").display()));

    let other_host = Host::start(Runtime::Python).await;
    let variables = json!({"SENTRY_DSN": format!("{SECRET}://127.0.0.1"), "SENTRY_RELEASE": "r7"});
    assert_refused(load(&other_host, &host.path("source"), variables).await, "SENTRY_DSN");
}

#[tokio::test]
async fn express_follows_node_env_and_the_body_limit() {
    let host = Host::start(Runtime::Node).await;
    let source = "module.exports = async ({ request }) => ({ status: 200, body: request.app.get('env') });";
    host.write(&[("source", source)]);
    let variables = json!({"NODE_ENV": "staging", "BODY_PARSER_LIMIT": "4b"});
    load(&host, &host.path("source"), variables).await.ok();
    assert_eq!(host.get("/").await.ok(), "staging");
    assert_eq!(host.send(request("POST", "/", &[("content-type", "text/plain")], "12345")).await.status, 413);

    let other_host = Host::start(Runtime::Node).await;
    let refusal = load(&other_host, &host.path("source"), json!({"BODY_PARSER_LIMIT": SECRET})).await;
    assert_refused(refusal, "BODY_PARSER_LIMIT");
}

#[tokio::test]
async fn a_program_keeps_its_variables_whatever_headers_a_caller_sends() {
    let host = Host::start(Runtime::Binary).await;
    host.write(&[("source", "printf %s \"$HTTP_TOKEN $PATH\"")]);
    let package = host.path("source");
    assert_refused(load(&host, &package, json!({"LONG": "a".repeat(128 << 10)})).await, "LONG is larger");

    load(&host, &package, json!({"HTTP_TOKEN": "own", "PATH": "/own"})).await.ok();
    let reply = host.send(request("GET", "/", &[("token", "the caller's")], "")).await;
    assert_eq!(reply.ok(), format!("own /own:{}", package.parent().unwrap().display()));
}
