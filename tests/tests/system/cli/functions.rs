use fissile_tests::{Output, Platform, Program, assert_has};
use serde_json::json;

use crate::with_shell;

#[tokio::test]
async fn a_function_is_created_called_updated_and_deleted() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo \"$REQUEST_METHOD $REQUEST_URI $(cat)\"");
    let created = platform.run("fn create --name f --env sh --code f.sh --url /f").await;
    assert_has(&created.stdout, &["function 'f' created", "route created: GET /f -> f"]);
    assert_has(&created.stderr, &["the local platform"]);
    let reply = platform.ok("fn test --name f --method post -b hi -q 'a=b &c' --subpath x").await;
    assert_eq!(reply, "POST /x?a=b+%26c hi\n");
    platform.serves("/f", "GET / \n").await;
    assert_has(&platform.ok("fn pods --name f").await, &["Running", "poolmgr"]);
    assert_has(&platform.ok("fn describe --name f").await, &["Environment:  sh", "/f"]);
    assert_has(&platform.ok("fn wait --name f").await, &["condition met"]);

    for round in 0..10 {
        platform.write("f.sh", format!("echo {round}"));
        platform.ok("fn update --name f --code f.sh").await;
        assert_eq!(platform.ok("fn test --name f").await, format!("{round}\n"));
    }
    assert_eq!(platform.ok("fn get --name f").await, "echo 9");

    let mut unsigned = platform.command(Program::Cli, "fn test --name f");
    unsigned.env("FISSION_INTERNAL_AUTH_SECRET", "wrong");
    assert_has(&Output::of(unsigned).await.stderr, &["401"]);

    assert_has(&platform.fails("env delete --name sh").await, &["used by f", "--force"]);
    platform.ok("fn delete --name f").await;
    assert_has(&platform.fails("fn test --name f").await, &["function 'f' not found in namespace 'default'"]);
    platform.ok("fn delete --name f --ignorenotfound").await;
    assert_has(&platform.ok("pkg delete --orphan").await, &["Package 'f-"]);
}

#[tokio::test]
async fn simultaneous_updates_all_land() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    platform.ok("fn create --name f --env sh --code f.sh").await;
    let updates: Vec<_> =
        (0..12).map(|n| platform.spawn(&format!("fn update --name f --labels k{n}=v"))).collect();
    for mut update in updates {
        assert!(update.wait().await.success(), "{}", update.log());
    }
    let function = platform.json("fn getmeta --name f").await;
    assert_eq!(function["metadata"]["labels"].as_object().unwrap().len(), 12);
}

#[tokio::test]
async fn a_failed_create_leaves_nothing_behind() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo");
    platform.ok("fn create --name f --env sh --code f.sh --url /f").await;
    let create = "fn create --env sh --code f.sh";
    assert_has(&platform.fails(&format!("{create} --name f")).await, &["already exists"]);
    assert_has(&platform.fails(&format!("{create} --name g --url /f")).await, &["already has this host"]);
    assert_has(
        &platform.fails(&format!("{create} --name g --secret Not_A_Name")).await,
        &["spec.secrets[0]"],
    );

    // These pass the first check together, so the losers have a package to take back.
    let mut winners = 0;
    for mut racer in (0..8).map(|_| platform.spawn(&format!("{create} --name race"))).collect::<Vec<_>>() {
        winners += usize::from(racer.wait().await.success());
    }
    assert_eq!(winners, 1);
    assert_eq!(platform.json("pkg list --orphan").await, json!([]));
}

#[tokio::test]
async fn a_shared_package_changes_only_by_force() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo old");
    platform.ok("pkg create --name shared --env sh --code f.sh").await;
    platform.ok("fn create --name a --pkg shared").await;
    platform.ok("fn create --name b --pkg shared").await;
    platform.write("f.sh", "echo new");
    assert_has(&platform.fails("fn update --name a --code f.sh").await, &["used by a, b", "--force"]);
    assert_has(&platform.fails("pkg delete --name shared").await, &["used by a, b"]);
    platform.ok("pkg update --name shared --code f.sh -f").await;
    assert_eq!(platform.ok("fn test --name b").await, "new\n");
}

#[tokio::test]
async fn shows_the_interpreters_error_and_the_functions_output() {
    let platform = Platform::start().await;
    platform.ok("env create --name node --image fission/node-env --poolsize 1 -n team").await;
    platform.write("f.js", "module.exports = async () => {{{");
    platform.ok("fn create --name f --env node --code f.js -n team").await;
    assert_has(&platform.fails("fn test --name f -n team").await, &["specialization_failed", "SyntaxError"]);

    let code = "module.exports = async (c) => { console.log('seen \\x1b[2J' + c.request.query.n); return {status: 200, body: 'ok'} }";
    platform.write("f.js", code);
    platform.ok("fn update --name f --code f.js -n team").await;
    assert_eq!(platform.ok("fn test --name f -n team -q n=1").await, "ok");
    let follower = platform.spawn("fn logs --name f -n team -f");
    follower.prints("seen \\u{1b}[2J1").await;
    platform.ok("fn test --name f -n team -q n=2").await;
    follower.prints("[2J2").await;
    assert_eq!(follower.log().matches("seen").count(), 2);
    assert_has(&platform.ok("fn log --name f -n team --recordcount 1 -d").await, &["Z ", "[2J2"]);
}
