//! Source builds in builder pods. Pods have no route out, so dependencies come with the source.

use axum::Router;
use fissile_tests::{Cluster, assert_has, greeting_wheel, until};
use tokio::net::TcpListener;

/// Packs a module as a wheel, which pip can install with no index.
const MAKE_WHEEL: &str = r#"
import zipfile
info = "greeting-1.0.dist-info"
with zipfile.ZipFile("greeting-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greeting.py", "WORD = 'hello'")
    wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{info}/RECORD", "")
"#;

fn greeter(whom: &str) -> String {
    format!("import greeting\n\ndef main():\n    return greeting.WORD + ' {whom}'\n")
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn a_source_is_built_in_a_pod_and_a_failed_build_keeps_the_old_code() {
    let cluster = Cluster::shared("build").await;
    cluster.environment("python", "--poolsize 1 --builder localhost/fissile/python-builder:test").await;
    cluster.write("app/main.py", greeter("one"));
    cluster.write("app/wheel.txt", MAKE_WHEEL);
    cluster.write("app/requirements.txt", "--no-index\n./greeting-1.0-py3-none-any.whl\n");
    cluster.write("app/build.sh", "#!/bin/sh\r\npython3 wheel.txt && exec build\r\n");
    // Too large to be a literal, so the source goes through the store.
    let noise = (0..12_000_u32).map(|n| fissile_storage::Digest::of(&n.to_be_bytes()).to_string());
    cluster.write("app/padding", noise.collect::<String>());
    let log =
        cluster.ok("pkg create --name app --env python --src 'app/*' --buildcmd ./build.sh --wait").await;
    assert_has(&log, &["Successfully installed greeting-1.0"]);
    cluster.function("app", "--pkg app").await;
    cluster.serves("app", "hello one").await;

    cluster.write("app/main.py", greeter("two"));
    cluster.write("app/requirements.txt", "--no-index\nabsent-module\n");
    let failed = cluster.run("pkg update --name app --src 'app/*' --wait").await;
    assert_has(&failed.stdout, &["absent-module", "exited with code 1"]);
    assert_eq!(cluster.get("app").await.body, "hello one");

    // The running build is overtaken, and its pod goes.
    cluster.write("app/build.sh", "#!/bin/sh\necho waiting\nsleep 600\n");
    cluster.spawn("pkg update --name app --src 'app/*' --wait").prints("waiting").await;
    cluster.write(
        "app/build.sh",
        "#!/bin/sh\necho 'WORD = \"bye\"' > greeting.py\ncp -r $SRC_PKG $DEPLOY_PKG\n",
    );
    cluster.ok("pkg update --name app --src 'app/*' --wait").await;
    cluster.serves("app", "bye two").await;
    until("builder pods to go", async || match cluster.list("pods -l owner=buildermgr").await.len() {
        0 => Ok(()),
        left => Err(left),
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn an_edit_reuses_the_installed_dependencies() {
    let cluster = Cluster::shared("reuse").await;
    cluster.environment("python", "--poolsize 1 --builder localhost/fissile/python-builder:test").await;
    let (name, wheel) = greeting_wheel("1.0");
    let listener = TcpListener::bind((Cluster::NODE, 0)).await.unwrap();
    let url = format!("http://{}/{name}", listener.local_addr().unwrap());
    let index = tokio::spawn(axum::serve(listener, Router::new().fallback(async || wheel)).into_future());

    let code = |word| format!("import greeting\ndef main(): return '{word} ' + greeting.VERSION");
    cluster.write("app/requirements.txt", format!("greeting @ {url}\n"));
    cluster.write("app/main.py", code("first"));
    cluster.function("app", "--pkg app --env python --src 'app/*' --wait").await;
    cluster.serves("app", "first 1.0").await;

    index.abort();
    cluster.write("app/main.py", code("second"));
    cluster.ok("fn update --name app --src 'app/*' --wait").await;
    assert_has(&cluster.ok("pkg info --name app").await, &["Reused the dependencies"]);
    cluster.serves("app", "second 1.0").await;
}
