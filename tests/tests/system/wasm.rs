//! WebAssembly functions through the CLI and the router. `wasm/tests` covers the runtime itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use fissile_tests::{Platform, Process, Program, Project, assert_has, until};

const HELLO: &str = include_str!("../../../examples/wasm/hello.wat");

async fn with_wasm() -> Platform {
    let platform = Platform::start().await;
    let created = platform.run("env create --name wasm --image fissile/wasm-env").await;
    assert!(created.status.success() && !created.stderr.contains("missing"), "{created:?}");
    platform
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/wasm").join(name)
}

async fn wait_for_logs(platform: &Platform, function: &str, line: &str) -> String {
    until(line, async || {
        let logs = platform.ok(&format!("fn logs --name {function}")).await;
        if logs.lines().any(|it| it.starts_with(line)) { Ok(logs) } else { Err(logs) }
    })
    .await
}

#[tokio::test]
async fn env_create_names_the_command_that_installs_a_missing_runtime() {
    let project = Project::default();
    let listeners = ["", "internal-", "api-", "metrics-"].map(|kind| format!("--{kind}listen 127.0.0.1:0"));
    let mut up = project.command(Program::Cli, &format!("up {}", listeners.join(" ")));
    up.env("FISSILE_WASM", project.path("absent"));
    let _up = Process::spawn(up);
    until("the platform to start", async || project.home().join("listeners.json").metadata()).await;
    let created = project.run("env create --name wasm --image fissile/wasm-env").await;
    assert_has(&created.stderr, &["WebAssembly runtime is missing", "cargo install --locked --path '/"]);
}

#[tokio::test]
#[ignore = "needs fissile-wasm-env on PATH"]
async fn a_module_is_compiled_ahead_updated_without_a_failure_and_kept_across_restarts() {
    let mut platform = with_wasm().await;
    platform.write("hi.wat", HELLO);
    platform.ok("fn create --name hi --env wasm --code hi.wat --url /hi").await;
    let compiled = platform.home().join("compiled");
    let artifacts = || {
        let paths = compiled.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "cwasm")).collect::<Vec<_>>()
    };
    until("compilation before any request", async || artifacts().pop().ok_or("none yet")).await;
    platform.serves("/hi", "Hello, world!\n").await;

    platform.write("hi.wat", HELLO.replace("world", "again"));
    let traffic = until("the new code", async || {
        let reply = platform.get("/hi").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        if reply.body == "Hello, again!\n" { Ok(()) } else { Err(reply) }
    });
    tokio::join!(traffic, platform.ok("fn update --name hi --code hi.wat"));

    platform.restart().await;
    platform.serves("/hi", "Hello, again!\n").await;
    assert_eq!(artifacts().len(), 2);
}

#[tokio::test]
#[ignore = "needs fissile-wasm-env on PATH"]
async fn an_invalid_module_names_its_cause_until_it_is_fixed() {
    let platform = with_wasm().await;
    platform.write("f.wat", HELLO.replace("fd_write", "fd_scribble"));
    platform.ok("fn create --name f --env wasm --code f.wat --url /f").await;
    assert_has(&platform.fails("fn test --name f").await, &["WASI preview 1 lacks", "fd_scribble"]);
    platform.write("f.wat", HELLO);
    platform.ok("fn update --name f --code f.wat").await;
    platform.serves("/f", "Hello, world!\n").await;
}

#[tokio::test]
#[ignore = "needs fissile-wasm-env and Go on PATH"]
async fn functions_on_one_host_have_their_own_secrets_limits_and_logs() {
    let platform = with_wasm().await;
    let mut go = Command::new("go");
    go.current_dir(example("probe")).envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]);
    go.args(["build", "-buildvcs=false", "-trimpath", "-o"]).arg(platform.path("probe.wasm"));
    assert!(go.status().unwrap().success());
    platform.ok("secret create --name db --from-literal key=first").await;
    platform.ok("fn create --name a --env wasm --code probe.wasm --url /a --secret db").await;
    platform.ok("fn create --name b --env wasm --code probe.wasm --url /b --maxmemory 32").await;

    platform.serves("/a?read=/secrets/default/db/key", "first").await;
    platform.serves("/b", "call 1").await;
    assert_eq!(platform.get("/b?read=/secrets/default/db/key").await.status, 403);
    platform.ok("secret update --name db --from-literal key=second").await;
    platform.serves("/a?read=/secrets/default/db/key", "second").await;

    assert_eq!(platform.get("/a?allocate=64").await.body, "allocated");
    assert_has(&platform.get("/b?allocate=64").await.body, &["memory limit of 32 MiB"]);

    platform.ok("fn create --name c --env wasm --code probe.wasm --url /c --fntimeout 1").await;
    platform.serves("/c", "call 1").await;
    assert_eq!(platform.get("/c?loop").await.status, 504);
    wait_for_logs(&platform, "c", "fissile: ").await;
    platform.get("/a?log=1").await;
    assert_eq!(wait_for_logs(&platform, "a", "the end").await, "a line\nthe end\n");
    assert_eq!(platform.json("env pods --name wasm").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs fissile-wasm-env on PATH"]
async fn the_runtime_plugs_in_without_its_image_name() {
    let platform = Platform::start().await;
    let runtime = "--local-command fissile-wasm-env --runtime-env RUNTIME_HOST=127.0.0.1";
    platform.ok(&format!("env create --name own {runtime} --annotation fissile/sandboxed=true")).await;
    for name in ["alpha", "omega"] {
        platform.write("f.wat", HELLO.replace("world", name));
        platform.ok(&format!("fn create --name {name} --env own --code f.wat --url /{name}")).await;
    }
    platform.serves("/alpha", "Hello, alpha!\n").await;
    platform.serves("/omega", "Hello, omega!\n").await;
}
