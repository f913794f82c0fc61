//! The server environment, with the unchanged servers of `examples/apps` behind a prefix.

use fissile_tests::{Platform, Project, Reply, assert_has};

fn example(name: &str) -> String {
    format!("{}/../examples/apps/{name}", env!("CARGO_MANIFEST_DIR"))
}

async fn post(platform: &Platform, path: &str, body: &'static str) -> Reply {
    Reply::of(platform.request("POST".parse().unwrap(), path).body(body)).await
}

#[tokio::test]
async fn a_perl_server_runs_from_its_procfile() {
    let platform = Platform::start().await;
    platform.ok("env create --name server --image fissile/server-env --poolsize 1").await;
    let route = "--prefix /words --method ANY";
    platform
        .ok(&format!("fn create --name words --env server --deploy '{}' {route} --wait", example("perl")))
        .await;

    assert_has(&crate::body(&platform, "/words/count").await, &["<form"]);
    assert_eq!(
        post(&platform, "/words/count", "To be, or not to be").await.body,
        "2 be\n2 to\n1 not\n1 or\n"
    );
    assert_eq!(platform.get("/words").await.headers["location"], "/words/count");
    assert_eq!(platform.get("/words/healthz").await.body, "There is no such page.\n");
    assert_has(&crate::logged(&platform, "words").await.concat(), &["listening on port"]);
}

#[tokio::test]
#[ignore = "needs go"]
async fn a_go_server_is_built_from_its_source() {
    let platform = Platform::start().await;
    let builder = "--builder fission/go-builder --buildcmd 'build --server'";
    platform
        .ok(&format!("env create --name go-server --image fissile/server-env {builder} --poolsize 1"))
        .await;
    let settings = "--prefix /app --method ANY --requestsperpod 50";
    platform
        .ok(&format!("fn create --name notes --env go-server --src '{}' {settings} --wait", example("go")))
        .await;

    platform.serves("/app/notes", "[]\n").await;
    assert_has(&platform.get("/app/").await.body, &["<h1>Notes</h1>"]);
    let added = post(&platform, "/app/notes", "Buy milk").await;
    assert_eq!((added.status, added.headers["location"].to_str().unwrap()), (303, "/app/notes/1"));
    assert_eq!(platform.get("/app/notes/1").await.body, "Buy milk");
}

#[tokio::test]
async fn a_mapped_image_runs_servers_and_a_failed_start_says_why() {
    let platform = Platform::start_in(Project::default(), "--map-image acme/perl=server").await;
    platform.ok("env create --name perl --image acme/perl:5 --poolsize 1").await;
    platform.write("app/app.pl", "die qq(no database\\n);");
    let create = "fn create --name broken --env perl --deploy app --entrypoint 'perl app.pl' --wait";
    assert_has(&platform.fails(create).await, &["`perl app.pl` exited with status", "no database"]);
}
