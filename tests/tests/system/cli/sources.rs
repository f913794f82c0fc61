use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use fissile_tests::{Project, assert_has};

use crate::with_shell;

/// Commits everything in the folder `repo`, and returns the commit.
pub(super) fn commit(project: &Project, tag: &str) -> String {
    let script = "git init -q && git add -A && git commit -qm \"$0\" && git tag \"$0\" && git rev-parse HEAD";
    let mut command = Command::new("sh");
    command.args(["-c", script, tag]).current_dir(project.path("repo")).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    let output = command.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[tokio::test]
async fn a_large_folder_goes_through_the_store_with_its_modes_and_links() {
    let mut platform = with_shell().await;
    platform.write("app/run", "tool");
    platform.write("app/bin/real", "#!/bin/sh\necho ran");
    platform.write("app/padding", vec![7; 400_000]);
    fs::set_permissions(platform.path("app/bin/real"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("bin/real", platform.path("app/tool")).unwrap();
    platform.ok("fn create --name f --env sh --pkg p --deploy 'app/*' --entrypoint run").await;
    platform.restart().await;
    assert_eq!(platform.ok("fn test --name f").await, "ran\n");

    let ids = platform.json("archive list").await;
    let id = ids[0].as_str().unwrap();
    platform.ok("pkg getdeploy --name p -o one.zip").await;
    platform.ok(&format!("archive download --id {id} -o two.zip")).await;
    assert!(fs::read(platform.path("one.zip")).unwrap() == fs::read(platform.path("two.zip")).unwrap());
    assert_has(&platform.ok("archive upload --name one.zip").await, &[id]);

    let url = platform.ok(&format!("archive get-url --id {id}")).await;
    platform
        .ok(&format!("fn create --name g --env sh --entry run --deploy {}", url.trim_start_matches("URL:")))
        .await;
    assert_eq!(platform.ok("fn test --name g").await, "ran\n");
    platform.ok(&format!("archive delete --force --id {id}")).await;
    assert_has(&platform.fails("pkg getdeploy --name p").await, &["not in the store"]);
}

#[tokio::test]
async fn a_url_is_pinned_to_its_checksum() {
    let platform = with_shell().await;
    platform.write("host.sh", "echo 'echo fetched'");
    platform.ok("fn create --name host --env sh --code host.sh --url /code").await;
    platform.serves("/code", "echo fetched\n").await;
    let create = format!("fn create --env sh --code http://{}/code", platform.address("router"));
    platform.ok(&format!("{create} --name good --pkg good")).await;
    let sum = fissile_storage::Digest::of(b"echo fetched\n").to_string();
    assert_eq!(platform.json("pkg info --name good").await["spec"]["deployment"]["checksum"]["sum"], sum);
    assert_eq!(platform.ok("fn test --name good").await, "fetched\n");
    platform.ok(&format!("{create} --name bad --deploychecksum {}", "0".repeat(64))).await;
    assert_has(&platform.fails("fn test --name bad").await, &["checksum mismatch"]);
    assert_has(&platform.fails(&format!("{create}-gone --name gone")).await, &["404", "--insecure"]);
}

#[tokio::test]
async fn git_sources_come_from_any_ref_and_path() {
    let platform = with_shell().await;
    platform.write("repo/fn/run", "echo one");
    symlink("..", platform.path("repo/out")).unwrap();
    let first = commit(&platform, "v1");
    platform.write("repo/fn/run", "echo two");
    commit(&platform, "v2");
    platform.ok("fn create --name f --env sh --entry run --git repo --git-path fn").await;
    assert_eq!(platform.ok("fn test --name f").await, "two\n");
    for revision in ["v1", &first, &first[..9]] {
        platform.ok(&format!("fn update --name f --git repo --git-ref {revision} --git-path fn/run")).await;
        assert_eq!(platform.ok("fn get --name f").await, "echo one");
    }
    for (flags, expected) in [
        ("--git=--version", "not a Git URL"),
        ("--git repo --git-ref=--version", "not a branch"),
        ("--git repo --git-ref v9", "v9"),
        ("--git repo --git-path ../x", "leaves the repository"),
        ("--git repo --git-path out", "leaves the repository"),
        ("--git repo --git-path none", "has no \"none\""),
    ] {
        assert_has(&platform.fails(&format!("fn update --name f {flags}")).await, &[expected]);
    }
}
