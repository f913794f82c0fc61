use fissile_tests::{Platform, assert_has};
use serde_json::json;

use crate::with_shell;

#[tokio::test]
async fn an_update_changes_only_what_it_names() {
    let platform = Platform::start().await;
    platform
        .ok("env create --name e --local-command 'run it' --poolsize 0 --keeparchive --runtime-env A=1,B=2")
        .await;
    platform.ok("env update --name e --keeparchive=false --period 5 --maxmemory 64").await;
    let environment = platform.json("env get --name e").await;
    let spec = &environment["spec"];
    assert_eq!(environment["metadata"]["annotations"]["fissile/local-command"], "run it");
    assert_eq!(spec["runtime"]["container"]["env"][1], json!({"name": "B", "value": "2"}));
    assert_eq!((&spec["keeparchive"], &spec["terminationGracePeriod"]), (&json!(null), &json!(5)));
    assert_has(&platform.ok("env list -A").await, &["POOLSIZE", "64Mi"]);
    assert_has(&platform.ok("env list -o yaml").await, &["kind: Environment"]);
    assert_eq!(platform.json("env list -n other").await, json!([]));
    assert_has(&platform.fails("env create --name e --image i").await, &["already exists"]);
    assert_has(
        &platform.fails("env wait --name e --for delete --timeout 50ms").await,
        &["timed out", "still exists"],
    );
    assert!(!platform.ok("check").await.contains('×'));
    assert_has(&platform.ok("version").await, &["server: "]);
}

#[tokio::test]
async fn routes_split_move_and_refuse_duplicates() {
    let platform = with_shell().await;
    for name in ["a", "b"] {
        platform.write("f.sh", format!("echo {name}"));
        platform.ok(&format!("fn create --name {name} --env sh --code f.sh")).await;
    }
    assert_eq!(platform.ok("route create --name r --url /r --function a").await, "trigger 'r' created\n");
    platform.serves("/r", "a\n").await;
    assert_has(
        &platform.fails("ht create --url /r --method GET,PUT --function b -n other").await,
        &["trigger 'r'"],
    );
    platform.ok("route create --name post --url /r --method POST --function a").await;
    assert_has(&platform.fails("route update --name post --method GET").await, &["trigger 'r'"]);

    platform.ok("route update --name r --prefix /p --function a --weight 0 --function b --weight 100").await;
    platform.serves("/p/x", "b\n").await;
    assert_has(&platform.ok("route list --function b").await, &["a:0,b:100"]);
    assert_eq!(platform.ok("route delete --function a").await, "trigger 'post' deleted\n");
}

#[tokio::test]
async fn secrets_and_configmaps_reach_a_function() {
    let platform = with_shell().await;
    platform.write("app.env", "\u{feff}# note\r\nMODE=fast\r\nOLD=1\r\n");
    platform
        .write("db.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {pin: 0012}\n");
    platform
        .write("f.sh", "cat \"$FISSION_SECRETS_DIR\"/default/db/* \"$FISSION_CONFIGS_DIR\"/default/app/*");
    platform.ok("configmap create --name app --from-env-file app.env").await;
    assert_eq!(platform.ok("secret apply -f db.yaml").await, "secret 'db' created\n");
    assert_eq!(platform.ok("secret apply -f db.yaml").await, "secret 'db' unchanged\n");
    platform.ok("fn create --name f --env sh --code f.sh --secret db --configmap app --url /f").await;
    platform.serves("/f", "0012fast1").await;

    platform.ok("configmap update --name app --remove OLD --from-literal MODE=slow,safe").await;
    platform.serves("/f", "0012slow,safe").await;
    let table = platform.ok("secret list").await;
    assert!(table.contains("pin") && !table.contains("0012"), "{table}");
}
