//! The Go builder's `build --server`.

use std::process::Output;

use fissile_environments::Runtime;
use tokio::process::Command;

use super::{Serving, load};
use crate::support::{Host, installed};

/// It serves its package's files.
const MAIN: &str = r#"package main
import ("net/http"; "os")
func main() { http.ListenAndServe("localhost:"+os.Getenv("PORT"), http.FileServer(http.Dir("."))) }
"#;
const MODULE: (&str, &str) = ("source/go.mod", "module example.test/shop\ngo 1.21\n");

async fn build(host: &Host, command_line: &str) -> Output {
    let toolchain = installed(Runtime::Go).await.toolchain(&host.path("tools")).unwrap();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", command_line]).env_clear().envs(toolchain.env);
    command.env("SRC_PKG", host.path("source")).env("DEPLOY_PKG", host.path("deployarchive"));
    command.output().await.unwrap()
}

#[tokio::test]
#[ignore = "needs Go and a C compiler"]
async fn every_layout_gives_a_static_server_beside_the_sources_files() {
    let other_program = ("source/cmd/tool/main.go", "package main\nfunc main() {}");
    let layouts: [(&str, &[(&str, &str)]); 5] = [
        ("build --server", &[("source/main.go", MAIN), ("source/server", "an old file")]),
        ("build --server", &[("source/main.go", MAIN), MODULE, other_program]),
        ("build --server", &[("source/server/main.go", MAIN), MODULE]),
        ("build --server cmd/web", &[("source/cmd/web/main.go", MAIN), MODULE, other_program]),
        ("build --server", &[("source/main.go", MAIN), ("source/vendor/example.test/a/a.go", "package a")]),
    ];
    for (command_line, files) in layouts {
        let host = Serving(Host::start(Runtime::Server).await);
        host.write(files);
        host.write(&[("source/static/page.txt", "a page")]);
        let output = build(&host, command_line).await;
        assert!(output.status.success(), "{files:?}: {}", String::from_utf8_lossy(&output.stderr));
        load(&host, "", &[]).await.ok();
        assert_eq!(host.get("/static/page.txt").await.ok(), "a page");

        let places = ["deployarchive/server", "deployarchive/server/server"];
        let executable = places.iter().find_map(|place| std::fs::read(host.path(place)).ok()).unwrap();
        assert!(String::from_utf8_lossy(&executable).contains("CGO_ENABLED=0"));
    }
}

#[tokio::test]
#[ignore = "needs Go and a C compiler"]
async fn a_module_with_no_program_or_with_several_is_told_so() {
    let two = [("source/cmd/a/main.go", MAIN), ("source/cmd/b/main.go", MAIN), MODULE];
    let none = [("source/shop.go", "package shop"), MODULE];
    for (files, expected) in [(&two[..], "shop/cmd/a example.test/shop/cmd/b"), (&none, "no `package main`")]
    {
        let host = Host::start(Runtime::Server).await;
        host.write(files);
        let output = build(&host, "build --server").await;
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}
