//! `fissile workflow`.

use std::fs::File;

use fissile_tests::{Platform, Program, Project, Reply, assert_has, until_true};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::with_shell;

const LONG_NUMBER: &str = "123456789012345678901234567890";

const APPROVAL: &str = "\
startAt: on
states:
  on: {type: Pass, parameters: {order.$: $, Note: null}, next: no}
  no: {type: Wait, signal: go ahead, resultPath: $.answer, end: true}
";

/// Returns the run's name or id.
async fn start(platform: &Platform, flags: &str) -> String {
    let line = platform.ok(&format!("wf run {flags}")).await;
    line.split('\'').nth(1).unwrap().to_owned()
}

async fn listed(platform: &Platform, flags: &str) -> Vec<String> {
    let table = platform.ok(&format!("wf runs list {flags}")).await;
    let mut names: Vec<_> =
        table.lines().skip(1).map(|row| row.split(' ').next().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_file_is_checked_drawn_and_saved_without_a_platform() {
    let project = Project::default();
    project.write("good.yaml", APPROVAL);
    project.write("bad.yaml", APPROVAL.replace("next: no", "next: nope").replace("end: true", "edn: true"));
    let faults = [r#":3: state "on": next: there is no state "nope""#, r#"bad.yaml:4: state "no": edn: "#];
    assert_has(&project.fails("wf validate --offline -f bad.yaml").await, &faults);
    assert_has(&project.fails("wf create --dry -f good.yaml").await, &["give --name"]);
    assert_has(&project.fails("wf create --dry -f good.yaml --name A").await, &["--name: "]);

    let mut from_stdin = project.command(Program::Cli, "wf graph -f -");
    let diagram = from_stdin.stdin(File::open(project.path("good.yaml")).unwrap()).output().unwrap().stdout;
    assert_has(&String::from_utf8(diagram).unwrap(), &["stateDiagram-v2", "no (Wait signal go ahead)"]);
    let server = project.spawn("wf graph -f good.yaml --open");
    server.prints("until Ctrl-C").await;
    let url = server.log().lines().next().unwrap().to_owned();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    let page = Reply::of(fissile_storage::http_client().no_proxy().build().unwrap().get(url)).await;
    assert_has(&page.body, &["<pre id=\"source\">stateDiagram-v2", "integrity="]);

    // What is saved is read back the same, and specs name states as these commands do.
    project.ok("spec init").await;
    project.ok("wf create --spec --name approval -f good.yaml").await;
    let saved = "specs/workflow-approval.yaml";
    let printed = project.ok("wf create --dry --name approval -f good.yaml").await;
    assert_eq!(project.ok(&format!("wf create --dry -f {saved}")).await, printed);
    project.write(saved, printed.replace("Note: null", "Note: 007"));
    assert_has(&project.fails("spec validate").await, &[r#"state "on": parameters.Note: 007 is no plain"#]);
}

#[tokio::test]
async fn runs_of_both_kinds_are_signalled_listed_and_followed_through_a_restart() {
    let mut platform = Platform::start().await;
    platform.write("w.yaml", APPROVAL);
    assert_eq!(platform.ok("wf create --name approval -f w.yaml").await, "workflow 'approval' created\n");
    assert_has(&platform.ok("wf list").await, &["STARTAT", "VALIDATED", "approval  on       2"]);
    assert_has(&platform.fails("wf run --name absent").await, &["workflow 'absent' not found"]);
    assert_has(&platform.fails("wf run --name approval --input {").await, &["--input: it is not JSON"]);

    let named = start(&platform, "--name approval --input -1").await;
    assert!(named.starts_with("approval-") && named.len() == 14, "{named}");
    let signal = format!("wf runs signal --name {named} --signal");
    assert_has(&platform.fails(&format!("{signal} go")).await, &["it has go ahead"]);
    let keyed = start(&platform, "--name approval --key k").await;
    assert_eq!(start(&platform, "--name approval --key k").await, keyed);
    let exact = start(&platform, &format!("--name approval --input {LONG_NUMBER}")).await;
    let mut all = vec![named.clone(), keyed.clone(), exact.clone()];
    all.sort();
    assert_eq!(listed(&platform, "-A --workflow approval").await, all);
    assert_has(&platform.run("wf runs list --limit 2").await.stderr, &["the first 2"]);

    // Ctrl-C and a timeout end only the wait.
    let wait = format!("wf runs wait --name {exact}");
    let hint = format!("fissile workflow runs signal --name {exact} --signal 'go ahead'");
    let mut interrupted = platform.spawn(&wait);
    interrupted.prints(&hint).await;
    kill_process(Pid::from_raw(interrupted.id() as i32).unwrap(), Signal::INT).unwrap();
    assert_eq!(interrupted.wait().await.code(), Some(130));
    assert_has(&interrupted.log(), &["on: succeeded", "The run goes on"]);
    assert_has(&platform.fails(&format!("{wait} --timeout 50ms")).await, &["has not ended within"]);
    let description = platform.ok(&format!("wf runs describe --name {exact}")).await;
    assert_has(&description, &["Running", r#"no: for the signal "go ahead""#, &hint]);

    let mut follower = platform.spawn(&wait);
    follower.prints(&hint).await;
    platform.restart().await;
    platform.write("answer.json", r#""\u001b[2J\u009b""#);
    platform.ok(&format!("{} --data @answer.json", hint.strip_prefix("fissile ").unwrap())).await;
    assert!(follower.wait().await.success());
    let output = format!(r#"{{"order":{LONG_NUMBER},"Note":null,"answer":"\u001b[2J\u009b"}}"#);
    assert_has(&follower.log(), &["still waiting", &output]);
    for command in
        ["describe", "describe -o json", "describe -o yaml", "history --io", "history --io -o yaml"]
    {
        let text = platform.ok(&format!("wf runs {command} --name {exact}")).await;
        assert!(text.contains(LONG_NUMBER) && !text.contains(['\x1b', '\u{9b}']), "{command}: {text}");
    }

    assert_has(&platform.ok(&format!("wf runs cancel --name {keyed}")).await, &["' cancelled"]);
    assert_has(&platform.fails(&format!("wf runs wait --name {keyed}")).await, &["was cancelled"]);
    assert_eq!(listed(&platform, "--phase cancelled").await, [keyed]);
    assert_has(&platform.run("wf delete --name approval").await.stderr, &["1 unfinished run;"]);
    platform.ok(&format!("{signal} 'go ahead'")).await;
    assert_has(&platform.ok(&format!("wf runs wait --name {named}")).await, &[r#""order":-1"#]);

    let id = platform.json(&format!("wf runs describe --name {named}")).await["id"].clone();
    platform.ok(&format!("wf runs delete --name {}", id.as_str().unwrap())).await;
    until_true("the run and its object to go", async || !listed(&platform, "").await.contains(&named)).await;
    assert_has(&platform.fails(&format!("wf runs history --name {named}")).await, &["not found"]);
}

#[tokio::test]
async fn a_failed_run_is_described_and_retried() {
    let platform = with_shell().await;
    let switch = platform.path("is-mended");
    platform.write("f.sh", format!("test -e {} && cat", switch.display()));
    platform.write(
        "w.yaml",
        "\
startAt: each
states:
  each:
    type: Map
    itemsPath: $
    branches: [{startAt: keep, states: {keep: {type: Pass, end: true}}}]
    outputPath: $[-1]
    next: call
  call: {type: Task, function: {name: f}, retry: {maxAttempts: 2, backoffBase: 1ms}, end: true}
",
    );
    let warnings = platform.run("wf create --name w -f w.yaml").await.stderr;
    assert_has(&warnings, &[r#"w.yaml:9: state "call": function: function 'f' does not exist"#]);
    platform.ok("fn create --name f --env sh --code f.sh --wait").await;

    let items = json!(Vec::from_iter(1..=500));
    let progress = platform.fails(&format!("wf run --name w --input {items} --wait")).await;
    let lines =
        ["each: 500 steps succeeded", "call: attempt 1 failed", r#"failed in state "call": Fission.Func"#];
    assert_has(&progress, &lines);
    assert!(progress.lines().count() < 20, "{progress}");
    let name = listed(&platform, "--phase Failed").await.remove(0);
    let description = platform.ok(&format!("wf runs describe --name {name}")).await;
    assert_has(&description, &["Error:        Fission.FunctionError", "call   2         2"]);
    assert_has(&platform.ok(&format!("wf runs graph --name {name}")).await, &["class s0 failed"]);
    assert_has(
        &platform.ok(&format!("wf runs history --name {name}")).await,
        &["each[499]/keep", "RunFailed"],
    );

    platform.write("is-mended", "");
    let retried = platform.run(&format!("wf runs retry --name {name} --wait")).await;
    assert_eq!(retried.stdout, "500\n", "{retried:?}");
    assert!(retried.stderr.contains("call: succeeded") && !retried.stderr.contains("each"), "{retried:?}");

    platform.write("outer.yaml", "{startAt: a, states: {a: {type: Task, workflow: w, end: true}}}");
    platform.ok("wf create --name outer -f w.yaml").await;
    platform.ok("wf update --name outer -f outer.yaml").await;
    assert_eq!(platform.ok("wf run --name outer --input [7] --wait").await, "7\n");
    let outer = listed(&platform, "--workflow outer").await.remove(0);
    assert_has(&platform.ok(&format!("wf runs describe --name {outer}")).await, &["Child runs:   a: "]);
}

#[tokio::test]
async fn an_object_that_has_no_run_is_listed_and_cancelled() {
    let platform = Platform::start().await;
    let object = json!({
        "apiVersion": "fission.io/v1",
        "kind": "WorkflowRun",
        "metadata": {"name": "early"},
        "spec": {"workflowRef": "absent"},
    });
    let request = platform.api(reqwest::Method::POST, "/apis/fission.io/v1/namespaces/default/workflowruns");
    assert_eq!(
        Reply::of(request.body(object.to_string()).header("content-type", "application/json")).await.status,
        201
    );

    assert_eq!(listed(&platform, "--phase Pending").await, ["early"]);
    let mut follower = platform.spawn("wf runs wait --name early");
    follower.prints("stalled: ").await;
    platform.ok("wf runs cancel --name early").await;
    assert_eq!(follower.wait().await.code(), Some(1));
    assert_has(&follower.log(), &["absent", "was cancelled"]);
    assert_eq!(listed(&platform, "--phase Cancelled").await, ["early"]);
}
