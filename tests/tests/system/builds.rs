//! Source builds as processes, and what can go wrong with them.

use std::{fs, path::Path};

use fissile_resources::Archive;
use fissile_tests::{Platform, Project, Reply, assert_has, until};
use reqwest::Method;
use serde_json::json;

const ENVIRONMENT: &str =
    "env create --name sh --image fission/binary-env --builder fission/binary-builder --poolsize 1";

async fn with_builder(flags: &str) -> Platform {
    let platform = Platform::start_in(Project::default(), flags).await;
    platform.ok(ENVIRONMENT).await;
    platform
}

/// Writes a source whose function prints `answer`, and whose build first runs `steps`.
/// In those, `$OUT` is the project's folder.
fn write_source(platform: &Platform, answer: &str, steps: &str) {
    platform.write("src/run", format!("echo {answer}"));
    let out = platform.path("");
    let script = format!("#!/bin/sh\nOUT='{}'\n{steps}\ncp -r $SRC_PKG $DEPLOY_PKG\n", out.display());
    platform.write("src/build.sh", script);
}

const CREATE: &str =
    "fn create --name f --pkg p --env sh --src 'src/*' --buildcmd ./build.sh --entrypoint run --url /f";
const UPDATE: &str = "pkg update --name p --src 'src/*'";
/// Starts a process that tries to get away, and waits for the file `go`.
const HANG: &str = "setsid sleep 600 & echo $! > $OUT/pid.new; mv $OUT/pid.new $OUT/pid; echo waiting\n\
                    until [ -e $OUT/go ]; do sleep 0.05; done";

async fn hanging(platform: &Platform) -> String {
    let pid = until("the build to start", async || fs::read_to_string(platform.path("pid"))).await;
    fs::remove_file(platform.path("pid")).unwrap();
    pid.trim().to_owned()
}

async fn ends(pid: &str) {
    let alive = || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    until("the build's process to end", async || if alive() { Err(pid) } else { Ok(()) }).await;
}

async fn reaches(platform: &Platform, stage: &str) -> String {
    until(stage, async || match platform.json("pkg info --name p").await["status"].take() {
        status if status["buildstatus"] == stage => Ok(status["buildlog"].as_str().unwrap_or("").to_owned()),
        status => Err(status),
    })
    .await
}

async fn leaves_no_scratch(platform: &Platform) {
    fn builds(folder: &Path) -> usize {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        usize::from(folder.ends_with("packages")) + entries.map(|it| builds(&it.path())).sum::<usize>()
    }
    until("scratch files to go", async || match builds(&platform.home().join("run")) {
        0 => Ok(()),
        left => Err(left),
    })
    .await;
}

#[tokio::test]
async fn the_log_streams_and_old_code_serves_until_a_build_succeeds() {
    let platform = with_builder("").await;
    write_source(&platform, "one", "");
    platform.ok(&format!("{CREATE} --wait")).await;
    platform.serves("/f", "one\n").await;

    write_source(&platform, "two", "echo no such module >&2; exit 3");
    let failed = platform.run(&format!("{UPDATE} --wait")).await;
    assert!(!failed.status.success());
    assert_has(&failed.stdout, &["no such module", "`./build.sh` exited with code 3"]);
    assert_eq!(platform.get("/f").await.body, "one\n");

    write_source(&platform, "three", HANG);
    let mut update = platform.spawn(&format!("{UPDATE} --wait"));
    update.prints("waiting").await;
    assert_eq!(platform.get("/f").await.body, "one\n");
    platform.write("go", "");
    assert!(update.wait().await.success());
    platform.serves("/f", "three\n").await;
    ends(&hanging(&platform).await).await;

    write_source(&platform, "one", "");
    platform.ok(&format!("{UPDATE} --wait")).await;
    assert_has(&reaches(&platform, "succeeded").await, &["Reused"]);
    platform.serves("/f", "one\n").await;
    leaves_no_scratch(&platform).await;
}

#[tokio::test]
async fn old_code_keeps_its_entry_point_through_a_failed_build_and_a_restart() {
    let mut platform = with_builder("").await;
    write_source(&platform, "one", "");
    platform.ok(&format!("{CREATE} --wait")).await;
    platform.serves("/f", "one\n").await;

    write_source(&platform, "two", &format!("{HANG}\nexit 1"));
    platform.ok("fn update --name f --src 'src/*' --entrypoint renamed").await;
    until("the status to name the entry point in use", async || {
        let description = platform.run("fn describe --name f").await.stdout;
        if description.contains(r#"renamed ("run" until"#) { Ok(()) } else { Err(description) }
    })
    .await;
    assert_eq!(platform.get("/f").await.body, "one\n");

    platform.write("go", "");
    reaches(&platform, "failed").await;
    platform.process.kill();
    platform.restart().await;
    platform.serves("/f", "one\n").await;

    write_source(&platform, "three", "mv $SRC_PKG/run $SRC_PKG/renamed");
    platform.ok(&format!("{UPDATE} --wait")).await;
    platform.serves("/f", "three\n").await;
}

#[tokio::test]
async fn a_change_through_the_api_alone_overtakes_a_running_build() {
    let platform = with_builder("").await;
    write_source(&platform, "one", HANG);
    platform.ok(CREATE).await;
    let overtaken = hanging(&platform).await;
    for answer in ["two", "three"] {
        let source = Archive::from_literal(format!("echo {answer}").as_bytes());
        let patch = json!({"spec": {"source": source, "buildcmd": null}}).to_string();
        let request = platform.api(Method::PATCH, "/apis/fission.io/v1/namespaces/default/packages/p");
        let reply = Reply::of(request.header("content-type", "application/merge-patch+json").body(patch));
        assert_eq!(reply.await.status, 200);
        platform.serves("/f", &format!("{answer}\n")).await;
    }
    ends(&overtaken).await;
    leaves_no_scratch(&platform).await;
}

#[tokio::test]
async fn a_build_waits_for_its_environment_ends_with_the_daemon_and_resumes() {
    let mut platform = Platform::start().await;
    write_source(&platform, "one", HANG);
    platform.ok(CREATE).await;
    reaches(&platform, "pending").await;
    platform.ok(ENVIRONMENT).await;
    let interrupted = hanging(&platform).await;
    platform.process.kill();
    ends(&interrupted).await;
    platform.write("go", "");
    platform.restart().await;
    platform.serves("/f", "one\n").await;
    leaves_no_scratch(&platform).await;
}

#[tokio::test]
async fn a_build_is_stopped_at_its_time_limit() {
    let platform = with_builder("--build-timeout 10s").await;
    write_source(&platform, "one", HANG);
    platform.ok(CREATE).await;
    let pid = hanging(&platform).await;
    assert_has(&reaches(&platform, "failed").await, &["waiting\n", "time limit of 10s"]);
    ends(&pid).await;
    leaves_no_scratch(&platform).await;
}

#[tokio::test]
async fn failures_name_their_cause_in_a_bounded_log() {
    let platform = with_builder("").await;
    platform.ok("env create --name odd --image fission/binary-env --builder acme/builder --poolsize 0").await;
    platform.write("src/flood.sh", "#!/bin/sh\nseq 1000000\nexit 1\n");
    for (number, (flags, expected)) in [
        ("--env sh --buildcmd 'make && make install'", "no shell reads it"),
        ("--env sh --buildcmd no-such-tool", "no-such-tool"),
        ("--env sh --buildcmd true", "must make DEPLOY_PKG"),
        ("--env sh --buildcmd ./flood.sh", "999999\n1000000\n"),
        ("--env odd", "--map-image"),
    ]
    .into_iter()
    .enumerate()
    {
        platform.fails(&format!("pkg create --name p{number} --src 'src/*' {flags} --wait")).await;
        let package = platform.json(&format!("pkg info --name p{number}")).await;
        let log = package["status"]["buildlog"].as_str().unwrap();
        assert_has(log, &[expected]);
        assert!(log.len() <= 64 * 1024);
    }
}

#[tokio::test]
async fn a_script_from_windows_builds_under_a_home_with_spaces() {
    for sandbox in ["", "--no-sandbox"] {
        let project = Project::default();
        fs::create_dir(project.path("My Platform")).unwrap();
        std::os::unix::fs::symlink(project.path("My Platform"), project.home()).unwrap();
        let mut platform = Platform::start_in(project, sandbox).await;
        platform.ok(&format!("{ENVIRONMENT} --builder-env WORD=built")).await;
        let script = "\u{feff}#!/bin/sh\r\nmkdir $DEPLOY_PKG\r\necho echo $WORD > $DEPLOY_PKG/run\r\n";
        platform.write("src/build.sh", script);
        platform.ok(&format!("{CREATE} --wait")).await;
        platform.serves("/f", "built\n").await;
        platform.process.terminate();
        assert!(platform.process.wait().await.success());
    }
}

#[tokio::test]
#[ignore = "writes several gigabytes"]
async fn a_500_mb_source_reaches_its_instance_in_under_50_mb_of_memory() {
    let platform = with_builder("").await;
    let memory = |field: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", platform.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    };
    write_source(&platform, "$(wc -c < /dev/null)", "");
    platform.ok(&format!("{CREATE} --wait")).await;
    platform.serves("/f", "0\n").await;
    let before = memory("VmRSS:");

    let mut noise = std::io::Read::take(fs::File::open("/dev/urandom").unwrap(), 500_000_000);
    std::io::copy(&mut noise, &mut fs::File::create(platform.path("src/data")).unwrap()).unwrap();
    write_source(&platform, "$(wc -c < \"${0%/*}/data\")", "");
    let mut update = platform.spawn(&format!("{UPDATE} --wait"));
    // Unoptimised code may take longer than the usual deadline.
    while update.status().is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    assert!(update.wait().await.success());
    platform.serves("/f", "500000000\n").await;
    // The kernel records the peak lazily, so after it has reclaimed pages the peak may be below `before`.
    let extra = memory("VmHWM:").saturating_sub(before);
    println!("the daemon's peak was {} MB above its {} MB", extra / 1_000_000, before / 1_000_000);
    assert!(extra < 50_000_000, "{extra}");
}
