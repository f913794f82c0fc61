//! The WebAssembly runtime as a pod.

use fissile_tests::{Cluster, assert_has, until};

const HELLO: &str = include_str!("../../../examples/wasm/hello.wat");

/// Prints `/secrets/<path>`, whose descriptor is the first after the standard three, and logs it too.
fn printing_secret(path: &str) -> String {
    format!(
        r#"(module
          (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
          (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
          (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
          (memory (export "memory") 1)
          (data (i32.const 0) "\00\01\00\00\40\00\00\00")
          (data (i32.const 16) "{path}")
          (func (export "_start")
            (if (call $open (i32.const 3) (i32.const 1) (i32.const 16) (i32.const {length}) (i32.const 0)
                  (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 8))
              (then return))
            (drop (call $read (i32.load (i32.const 8)) (i32.const 0) (i32.const 1) (i32.const 4)))
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
            (drop (call $write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))))"#,
        length = path.len(),
    )
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn one_pod_hosts_functions_with_their_own_secrets_and_logs() {
    let cluster = Cluster::shared("wasm").await;
    cluster.environment("wasm", "").await;
    cluster.kubectl("create secret generic db --from-literal key=hidden").await;
    cluster.write("hello.wat", HELLO);
    cluster.write("secret.wat", printing_secret(&format!("{}/db/key", cluster.namespace)));
    cluster.write("invalid.wat", "(module)");
    cluster.function("hello", "--env wasm --code hello.wat").await;
    cluster.function("owner", "--env wasm --code secret.wat --secret db").await;
    cluster.function("stranger", "--env wasm --code secret.wat").await;
    cluster.function("invalid", "--env wasm --code invalid.wat").await;

    cluster.serves("hello", "Hello, world!\n").await;
    cluster.serves("owner", "hidden").await;
    cluster.serves("stranger", "").await;
    assert_has(&cluster.fails("fn test --name invalid").await, &["no `_start`"]);
    assert_eq!(cluster.list("pods").await.len(), 1);
    until("the owner's log", async || {
        let log = cluster.ok("fn logs --name owner").await;
        if log.starts_with("hidden\n") { Ok(()) } else { Err(log) }
    })
    .await;
    assert_eq!(cluster.ok("fn logs --name stranger").await, "");
}
