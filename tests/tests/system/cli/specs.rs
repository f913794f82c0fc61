use std::{fs, time::SystemTime};

use fissile_tests::{Platform, assert_has};
use serde_json::json;

use super::sources::commit;

pub(super) const UP_TO_DATE: &str = "Everything up to date.\n";

/// A platform, and specs for the function `f` at `/f` that have not been applied.
pub(super) async fn project() -> Platform {
    let platform = Platform::start().await;
    platform.write("app/run", "echo one");
    platform.write("app/padding", vec![7; 300_000]);
    for line in [
        "spec init",
        "env create --spec --name sh --image fission/binary-env --poolsize 1",
        "fn create --spec --name f --env sh --deploy 'app/*' --entrypoint run",
        "route create --spec --name r --url /f --function f",
    ] {
        platform.ok(line).await;
    }
    platform
}

fn last_upload(platform: &Platform) -> Option<SystemTime> {
    let archives = fs::read_dir(platform.home().join("archives/sha256")).unwrap();
    archives.map(|archive| archive.unwrap().metadata().unwrap().modified().unwrap()).max()
}

#[tokio::test]
async fn a_second_apply_changes_nothing() {
    let platform = project().await;
    assert_has(&platform.ok("spec apply --dry-run").await, &["1 function would be created: f"]);
    assert_eq!((platform.json("spec list").await, last_upload(&platform)), (json!([]), None));
    assert_has(
        &platform.ok("spec apply --wait").await,
        &["1 environment created: sh", "1 httptrigger created: r"],
    );
    platform.serves("/f", "one\n").await;

    let state = async || {
        let objects = platform.json("spec list").await;
        let generations: Vec<_> =
            objects.as_array().unwrap().iter().map(|it| it["metadata"]["generation"].clone()).collect();
        (
            generations,
            last_upload(&platform),
            platform.json("fn pods --name f").await[0]["metadata"]["name"].clone(),
        )
    };
    let before = state().await;
    platform.write("app/run", "echo one");
    assert_eq!(platform.ok("spec apply --dry-run").await, UP_TO_DATE);
    assert_eq!(platform.ok("spec apply --delete").await, UP_TO_DATE);
    assert_eq!(state().await, before);

    platform.write("app/run", "echo two");
    assert!(platform.ok("spec apply").await.starts_with("1 package updated: f-"));
    assert_eq!(platform.ok("fn test --name f").await, "two\n");
}

#[tokio::test]
async fn touches_only_its_own_objects() {
    let platform = project().await;
    platform.ok("env create --name sh --image fission/binary-env --poolsize 0").await;
    platform.ok("route create --name mine --url /mine --function f").await;
    assert_has(
        &platform.fails("spec apply").await,
        &["env-sh.yaml", "environment 'sh' exists", "--allowconflicts"],
    );
    assert_eq!(platform.json("pkg list").await, json!([]));
    platform.ok("spec apply --allowconflicts").await;
    // Its route has the URL of the first copy's, but the objects are made.
    assert_has(&platform.fails("spec apply -n staging").await, &["RouteConflict"]);

    fs::remove_file(platform.path("specs/route-r.yaml")).unwrap();
    assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);
    assert_eq!(platform.ok("spec apply --delete").await, "1 httptrigger deleted: r\n");
    assert_has(&platform.ok("spec destroy").await, &["1 function deleted: f"]);
    assert_eq!(platform.json("spec list").await, json!([]));
    assert_eq!(platform.json("spec list -n staging").await.as_array().unwrap().len(), 4);
    platform.ok("route get --name mine").await;
}

#[tokio::test]
async fn a_watch_applies_each_save_and_outlives_mistakes() {
    let platform = project().await;
    let watch = platform.spawn("spec apply --watch");
    platform.serves("/f", "one\n").await;
    platform.write("specs/broken.yaml", "kind: [");
    watch.prints("specs/broken.yaml:").await;
    platform.write("app/run", "echo two");
    fs::remove_file(platform.path("specs/broken.yaml")).unwrap();
    platform.serves("/f", "two\n").await;
    platform.write("app/run", "echo six");
    platform.serves("/f", "six\n").await;
}

const LOOSE: &str = r#"# Written by hand — and by older tools.
---
kind: DeploymentConfig
name: loose
uid: 1234
---
apiVersion: fission.io/v1
kind: Environment
metadata: {creationTimestamp: null, name: sh, namespace: "", labels: {release: 1.10}}
spec:
  version: 2
  runtime:
    image: fission/binary-env:1.5.0
    container: {name: "", env: [{name: PORT, value: 80}], resources: {}}
  resources: {Limits: {cpu: 0.5}}
status: {}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: f}
spec:
  environment: sh
  package: {type: git, url: repo, subpath: fn, entrypoint: run}
  Concurrency: 7
  secrets: null
---
kind: HTTPTrigger
metadata: {name: r}
spec: {method: GET, prefix: "", relativeurl: /f, functionref: {name: f, functionweights: null}}
---
kind: TimeTrigger
metadata: {name: t}
spec: {cron: "@yearly", functionref: {type: name, name: f}}
---
kind: Secret
metadata: {name: s}
stringData: {enabled: yes}
---
"#;

#[tokio::test]
async fn takes_a_loose_directory_however_it_is_saved() {
    let platform = Platform::start().await;
    platform.write("repo/fn/run", "echo $PORT");
    commit(&platform, "v1");
    platform.write("specs/all.yaml", LOOSE);
    let applied = platform.run("spec apply --wait").await;
    assert!(applied.status.success() && applied.stderr.matches("Warning").count() == 1, "{applied:#?}");
    assert_has(&applied.stderr, &["all.yaml:15: spec.resources"]);
    assert_has(&applied.stdout, &["1 timetrigger created: t"]);
    platform.serves("/f", "80\n").await;
    assert_eq!(platform.json("fn getmeta --name f").await["spec"]["concurrency"], 7);
    assert_eq!(platform.json("secret get --name s").await["data"]["enabled"], "eWVz");
    let environment = platform.json("env get --name sh").await;
    assert_eq!(environment["metadata"]["labels"]["release"], "1.10");
    assert_eq!(environment["spec"]["resources"], json!({"limits": {"cpu": "0.5"}}));

    let windows = format!("\u{feff}{}", LOOSE.replace('\n', "\r\n"));
    for saved in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        platform.write("specs/all.yaml", saved);
        assert_eq!(platform.ok("spec apply").await, UP_TO_DATE);
    }
}

#[tokio::test]
async fn follows_a_build_and_keeps_what_it_wrote() {
    let platform = Platform::start().await;
    let gate = platform.path("go");
    let wait = format!("until [ -e '{}' ]; do sleep 0.05; done", gate.display());
    let script = format!("#!/bin/sh\necho step one\n{wait}\necho step two\nprintf built >$DEPLOY_PKG\n");
    platform.write("src/build.sh", script);
    platform.write("src/run", "echo source");
    for line in [
        "spec init",
        "env create --spec --name sh --image fission/binary-env --builder fission/binary-builder --poolsize 0",
        "pkg create --spec --name p --env sh --src 'src/*' --buildcmd ./build.sh",
    ] {
        platform.ok(line).await;
    }
    let mut apply = platform.spawn("spec apply --wait");
    apply.prints("step one").await;
    platform.write("go", "");
    assert!(apply.wait().await.success());
    assert_has(&apply.log(), &["  step one\n  step two\n", "Package 'p': build succeeded"]);
    assert_eq!(platform.ok("spec apply --wait").await, UP_TO_DATE);

    platform.write("src/build.sh", "#!/bin/sh\necho no such module\nexit 1\n");
    let failed = platform.run("spec apply --wait").await;
    assert_eq!(failed.status.code(), Some(1));
    assert_has(&failed.stdout, &["no such module"]);
    assert_has(&failed.stderr, &["the build of package 'p' failed"]);
    assert_eq!(platform.ok("pkg getdeploy --name p").await, "built");
}
