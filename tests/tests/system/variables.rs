//! A function's own variables, and the flags for its other settings.

use fissile_tests::{Platform, Project, assert_has};
use serde_json::{Value, json};

use crate::with_shell;

const AWKWARD_TEXT: &str = "a,b=c $(FIRST) $$ $";

async fn spec(platform: &Platform) -> Value {
    platform.json("fn getmeta --name f").await["spec"].take()
}

#[tokio::test]
async fn a_function_gets_its_variables_as_typed_and_no_other_function_does() {
    let platform = Platform::start().await;
    for (environment, source) in [
        ("binary", "printf %s \"${WORD-unset}\""),
        ("python", "import os\nWORD = os.environ.get('WORD', 'unset')\ndef main(): return WORD"),
        (
            "node",
            "const body = process.env.WORD ?? 'unset';\nmodule.exports = async () => ({ status: 200, body });",
        ),
    ] {
        platform.ok(&format!("env create --name {environment} --image fission/{environment}-env")).await;
        platform.write("code", source);
        let variables = format!("-e FIRST=1 -e 'WORD={AWKWARD_TEXT}'");
        for (suffix, flags, expected) in [
            ("pooled", variables.clone(), AWKWARD_TEXT),
            ("own", format!("{variables} --executortype newdeploy"), AWKWARD_TEXT),
            ("plain", String::new(), "unset"),
        ] {
            let name = format!("{environment}-{suffix}");
            platform.ok(&format!("fn create --name {name} --env {environment} --code code {flags}")).await;
            assert_eq!(platform.ok(&format!("fn test --name {name}")).await, expected, "{name}");
        }
    }
}

#[tokio::test]
async fn variables_follow_their_precedence_and_a_secret_changes_without_a_revision() {
    let platform = with_shell().await;
    platform.ok("env update --name sh --runtime-env A=environment --runtime-env B=environment").await;
    platform.ok("configmap create --name app --from-literal B=configmap --from-literal C=configmap").await;
    platform.ok("secret create --name db --from-literal password=hunter2").await;
    platform.write("f.sh", "printf %s \"$A $B $C $PASSWORD\"");
    let variables = "-e A=own --env-from-configmap app --env-from-secret db/password:PASSWORD";
    platform.ok(&format!("fn create --name f --env sh --code f.sh --url /f {variables} --wait")).await;
    platform.serves("/f", "own environment configmap hunter2").await;

    platform.ok("secret update --name db --from-literal password=changed").await;
    platform.serves("/f", "own environment configmap changed").await;
    assert_eq!(platform.json("fn revisions --name f").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_name_that_a_pooled_host_cannot_take_is_refused_from_a_configmap_too() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    platform.ok("configmap create --name app --from-literal LD_PRELOAD=x").await;
    let create = "fn create --name f --env sh --code f.sh --wait";
    assert_has(&platform.fails(&format!("{create} -e LD_PRELOAD=x")).await, &["as a process starts"]);
    assert_has(&platform.fails(&format!("{create} --env-from-configmap app")).await, &["LD_PRELOAD"]);
}

#[tokio::test]
async fn flags_replace_all_variables_and_say_which_are_gone() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    platform.ok("configmap create --name app --from-literal colour=blue").await;
    let variables =
        "-eA=1 -e 'B=$(A),=' --env-from-secret db/password:PASSWORD,db --env-from-configmap app/colour";
    let created = platform.run(&format!("fn create --name f --env sh --code f.sh {variables}")).await;
    assert_eq!(created.stderr.matches("'db' does not exist").count(), 1, "{created:?}");
    let expected = json!([
        {"name": "A", "value": "1"},
        {"name": "B", "value": "$$(A),="},
        {"name": "colour", "valueFrom": {"configMapKeyRef": {"name": "app", "key": "colour"}}},
        {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}},
    ]);
    assert_eq!(spec(&platform).await["env"], expected);
    assert_eq!(spec(&platform).await["envFrom"], json!([{"secretRef": {"name": "db"}}]));
    for command in ["fn list", "fn describe --name f"] {
        assert_has(&platform.ok(command).await, &["A,B,colour,PASSWORD,secret/db"]);
    }

    platform.ok("fn update --name f --fntimeout 5").await;
    assert_eq!(spec(&platform).await["env"], expected);
    let updated = platform.run("fn update --name f -e A=2").await;
    assert_has(&updated.stderr, &["no longer has B, colour, PASSWORD, secret/db"]);
    assert_eq!(spec(&platform).await["env"], json!([{"name": "A", "value": "2"}]));
    platform.ok("fn update --name f -e ''").await;
    assert_eq!(spec(&platform).await["env"], Value::Null);
}

#[tokio::test]
async fn flags_set_keep_and_remove_provisioned_concurrency_and_versioning() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    platform.ok("fn create --name f --env sh --code f.sh").await;

    let schedule = "--provisioned-schedule 'name=office;start=CRON_TZ=UTC 0 8 * * 1,5;duration=9h;target=2'";
    let windows =
        json!([{"name": "office", "start": "CRON_TZ=UTC 0 8 * * 1,5", "duration": "9h", "target": 2}]);
    let with_base_0 = format!("--provisioned-concurrency 0 {schedule}");
    for (flags, field, expected) in [
        (with_base_0.as_str(), "provisionedConcurrency", json!({"target": 0, "windows": windows})),
        ("--provisioned-concurrency 1", "provisionedConcurrency", json!({"target": 1, "windows": windows})),
        ("--provisioned-schedule ''", "provisionedConcurrency", json!({"target": 1})),
        (schedule, "provisionedConcurrency", json!({"target": 1, "windows": windows})),
        ("--provisioned-concurrency 0", "provisionedConcurrency", Value::Null),
        ("--versioning manual --retain-versions 3", "versioning", json!({"mode": "manual", "retain": 3})),
        ("--versioning auto", "versioning", json!({"mode": "auto", "retain": 3})),
        ("--versioning off", "versioning", Value::Null),
    ] {
        platform.ok(&format!("fn update --name f {flags}")).await;
        assert_eq!(spec(&platform).await[field], expected, "{flags}");
    }
}

#[tokio::test]
async fn flags_that_make_no_sense_are_explained() {
    let project = Project::default();
    project.write("f.sh", "echo");
    for (flags, cause) in [
        ("-e NAME", "KEY=VALUE"),
        ("-e A=1 -e A=2", "set twice"),
        ("-e FISSION_X=1", "reserved"),
        ("--env-from-secret db/", "NAME/KEY"),
        ("--env-from-secret db:PASSWORD", "NAME/KEY"),
        ("--retain-versions 3", "needs --versioning"),
        ("--provisioned-schedule 'name=a;start=@daily;target=1'", "duration is missing"),
        ("--provisioned-schedule 'name=a;start=soon;duration=1h;target=1'", "windows[0].start"),
        ("--provisioned-concurrency 1 --executortype newdeploy", "only for poolmgr"),
    ] {
        let create = format!("fn create --dry --name f --env sh --code f.sh {flags}");
        assert_has(&project.fails(&create).await, &[cause]);
    }
    let container = project.ok("fn run-container --dry --name c --image nginx -e LD_PRELOAD=x").await;
    assert_has(&container, &["name: LD_PRELOAD"]);
}
