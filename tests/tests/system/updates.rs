//! Changes to a function while it is being called.

use fissile_tests::{Load, assert_has};
use reqwest::Method;

use crate::with_shell;

const SHOW: &str = "cat $FISSION_SECRETS_DIR/default/key/value";

#[tokio::test]
async fn a_hundred_updates_and_applies_never_collide_with_the_platforms_own_writes() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo 0");
    platform.ok("fn create --name direct --env sh --code f.sh --url /direct").await;
    platform.ok("spec init").await;
    platform.ok("fn create --spec --name applied --env sh --code f.sh --url /applied").await;
    platform.ok("spec apply").await;
    let mut loads = Vec::new();
    for path in ["/direct", "/applied"] {
        platform.serves(path, "0\n").await;
        loads.push(Load::start(platform.request(Method::GET, path), 1));
    }
    for version in 1..=100 {
        platform.write("f.sh", format!("echo {version}"));
        tokio::join!(platform.ok("fn update --name direct --code f.sh"), platform.ok("spec apply"));
    }
    for load in loads {
        load.sees(1, "100\n").await;
        assert!(load.finish().await.iter().map(|body| body.trim().parse::<u32>().unwrap()).is_sorted());
    }
}

#[tokio::test]
async fn a_secret_changes_under_load_and_a_name_can_be_used_again_at_once() {
    let platform = with_shell().await;
    platform.ok("secret create --name key --from-literal value=one").await;
    platform.write("f.sh", SHOW);
    platform.ok("fn create --name f --env sh --code f.sh --secret key --url /f").await;
    platform.serves("/f", "one").await;
    let load = Load::start(platform.request(Method::GET, "/f"), 1);
    load.sees(3, "one").await;
    platform.ok("secret update --name key --from-literal value=two").await;
    load.sees(3, "two").await;
    assert!(load.finish().await.is_sorted());

    platform.write("g.sh", "echo second");
    platform.write("h.sh", "echo third");
    platform.ok("fn delete --name f").await;
    platform.ok("fn create --name f --env sh --code g.sh").await;
    platform.ok("fn update --name f --code h.sh").await;
    platform.serves("/f", "third\n").await;
}

#[tokio::test]
async fn a_local_apply_warns_of_what_only_pods_act_on() {
    let platform = with_shell().await;
    platform.write("f.sh", "echo 0");
    platform.ok("spec init").await;
    platform.ok("env create --spec --name small --image fission/binary-env --maxmemory 64").await;
    platform.ok("fn create --spec --name f --env small --code f.sh").await;
    let warnings = platform.run("spec apply").await.stderr;
    assert_has(&warnings, &["spec.resources", "no effect on the local platform"]);
    assert_eq!(warnings.matches("Warning").count(), 1, "{warnings}");
}
