//! `spec diff`.

use std::fs;

use fissile_tests::{Platform, Project, assert_has};
use serde_json::json;

use super::{mistakes::CONFIG, specs::project};

/// The output of a `spec diff` that must find differences.
async fn differences(platform: &Platform, flags: &str) -> String {
    let output = platform.run(&format!("spec diff {flags}")).await;
    assert_eq!((output.status.code(), output.stderr.as_str()), (Some(1), ""), "{output:#?}");
    output.stdout
}

fn changed_lines(diff: &str) -> Vec<&str> {
    diff.lines().filter(|line| line.starts_with(['+', '-'])).collect()
}

#[tokio::test]
async fn shows_what_apply_would_do_and_does_none_of_it() {
    let platform = project().await;
    let created = differences(&platform, "").await;
    assert_has(
        &created,
        &["--- /dev/null\n+++ specs/default/function/f\n@@ -0,0 +1,", "+  relativeurl: /f\n"],
    );
    assert_eq!(platform.json("spec list").await, json!([]));
    assert_eq!(fs::read_dir(platform.home().join("archives/sha256")).unwrap().count(), 0);

    platform.ok("spec apply").await;
    assert_eq!(platform.ok("spec diff --delete").await, "");

    let environment = fs::read_to_string(platform.path("specs/env-sh.yaml")).unwrap();
    platform.write("specs/env-sh.yaml", environment.replace("poolsize: 1", "poolsize: $(var.pool)"));
    fs::remove_file(platform.path("specs/route-r.yaml")).unwrap();
    assert_eq!(platform.ok("spec diff --set pool=1").await, "");
    assert_eq!(
        changed_lines(&differences(&platform, "--set pool=2").await),
        [
            "--- live/default/environment/sh",
            "+++ specs/default/environment/sh",
            "-  poolsize: 1",
            "+  poolsize: 2"
        ]
    );
    let deleted = differences(&platform, "--set pool=1 --delete").await;
    assert_has(&deleted, &["--- live/default/httptrigger/r\n+++ /dev/null\n", "-  relativeurl: /f\n"]);
    platform.ok("route get --name r").await;
}

#[tokio::test]
async fn shows_code_by_its_checksum() {
    let platform = project().await;
    platform.ok("spec apply").await;
    fs::remove_file(platform.path("app/padding")).unwrap();
    platform.write("app/run", "abc");
    let checksum = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let diff = differences(&platform, "").await;
    assert_has(&diff, &["+++ specs/default/package/f-", "-      sum: ", checksum]);
    assert!(!diff.contains("YWJj"), "{diff}");
}

#[tokio::test]
async fn masks_the_values_of_secrets() {
    let platform = Platform::start().await;
    let secret = |data: &str| format!("kind: Secret\nmetadata: {{name: s}}\nstringData: {{{data}}}\n");
    platform.write("specs/config.yaml", CONFIG);
    platform.write("specs/secret.yaml", secret("same: one, changed: two, gone: six"));
    let created = differences(&platform, "").await;
    platform.ok("spec apply").await;
    platform.write("specs/secret.yaml", secret("same: one, changed: ten, new: red"));
    let updated = differences(&platform, "").await;
    fs::remove_file(platform.path("specs/secret.yaml")).unwrap();
    let deleted = differences(&platform, "--delete").await;

    let lines = changed_lines(&updated)[2..].join("\n").replace(['"', '\''], "");
    assert_eq!(lines, "-  changed: *** (before)\n-  gone: ***\n+  changed: *** (after)\n+  new: ***");
    // The values, and the same in base64.
    for value in ["two", "six", "ten\n", "b25l", "dHdv", "c2l4", "dGVu", "cmVk"] {
        assert!(!format!("{created}{updated}{deleted}").contains(value), "{value}");
    }
}

#[tokio::test]
async fn an_error_is_not_taken_for_a_difference() {
    let without_platform = Project::default().run("spec diff").await;
    assert_eq!(without_platform.status.code(), Some(2));

    let platform = project().await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 0").await;
    let conflict = platform.run("spec diff").await;
    assert_eq!(conflict.status.code(), Some(2));
    assert_has(&conflict.stderr, &["Error: ", "these specs didn't make it"]);
    assert_has(&differences(&platform, "--allowconflicts").await, &["+    fission-uid: "]);
}
