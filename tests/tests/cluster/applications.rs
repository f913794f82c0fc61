//! The applications of `examples/apps`, deployed to the cluster with `fissile deploy`.

use std::{fs, path::PathBuf, process::Command};

use axum::{Router, extract::Path, response::Html, routing::get};
use fissile_tests::{Cluster, Output, Reply, assert_has};
use reqwest::Method;
use tokio::net::TcpListener;

async fn copy_example(cluster: &Cluster, name: &str) {
    let mut copy = Command::new("cp");
    copy.arg("-R")
        .arg(format!("{}/../examples/apps/{name}", env!("CARGO_MANIFEST_DIR")))
        .arg(cluster.path(name));
    assert!(Output::of(copy).await.status.success());
}

/// Deploys a folder under `/<namespace>/<name>`, and waits until the routers have that route.
async fn deploy(cluster: &Cluster, name: &str, flags: &str, page: &str) -> Reply {
    let prefix = format!("/{}/{name}", cluster.namespace);
    let url = cluster.ok(&format!("deploy {name} --prefix {prefix} {flags}")).await;
    assert!(url.starts_with("http://") && url.trim_end().ends_with(&prefix), "{url}");

    let answer =
        async || Some(cluster.get(&format!("{name}{page}")).await).filter(|it| it.status != 404).ok_or(404);
    let reply = fissile_tests::until(name, answer).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply
}

/// Serves the wheels that `.ci/cluster` has downloaded, since pods have no route out. Gives the page's URL.
async fn serve_wheels() -> String {
    let folder = PathBuf::from(std::env::var_os("FISSILE_TEST_WHEELS").expect("`.ci/cluster` sets this"));
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let page: String = names.map(|name| format!("<a href=\"{name}\">{name}</a>")).collect();
    let wheel = async move |Path(name): Path<String>| fs::read(folder.join(name)).unwrap();
    let routes = Router::new().route("/", get(async || Html(page))).route("/{name}", get(wheel));

    let listener = TcpListener::bind((Cluster::NODE, 0)).await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn fastapi_is_built_with_its_own_versions_and_an_edit_reuses_them() {
    let cluster = Cluster::shared("fastapi").await;
    let pip = format!(
        "--builder-env PIP_NO_INDEX=1 --builder-env PIP_FIND_LINKS={} --builder-env PIP_TRUSTED_HOST={}",
        serve_wheels().await,
        Cluster::NODE
    );
    cluster
        .environment("python", &format!("--poolsize 1 --builder localhost/fissile/python-builder:test {pip}"))
        .await;
    copy_example(&cluster, "fastapi").await;

    let docs = deploy(&cluster, "fastapi", "--env python", "/docs").await;
    assert_has(&docs.body, &[&format!("/{}/fastapi/openapi.json", cluster.namespace)]);
    assert_has(&cluster.get("fastapi/events").await.body, &["data: ", "Read the docs"]);

    let code = fs::read_to_string(cluster.path("fastapi/main.py")).unwrap();
    cluster.write("fastapi/main.py", code.replace("Read the docs", "Edit a line"));
    cluster.ok("deploy fastapi").await;
    assert_has(&cluster.ok("pkg info --name fastapi").await, &["Reused the dependencies"]);
    cluster.serves("fastapi/tasks/1", r#"{"title":"Edit a line","done":false}"#).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn the_fastapi_environment_serves_a_handler() {
    let cluster = Cluster::shared("fastapi-handler").await;
    cluster.environment("python-fastapi", "--poolsize 1").await;
    cluster.write("method.py", "async def main(request):\n    return [request.method]\n");
    cluster.function("method", "--env python-fastapi --code method.py").await;
    cluster.serves("method", r#"["GET"]"#).await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn express_and_typescript_run_on_the_runtimes_modules() {
    let cluster = Cluster::shared("express").await;
    copy_example(&cluster, "express").await;
    fs::remove_file(cluster.path("express/package-lock.json")).unwrap();
    cluster.write("express/package.json", r#"{"scripts": {"start": "node server.js"}}"#);
    deploy(&cluster, "express", "", "/notes").await;

    cluster
        .write("typed.ts", "export default { fetch: (request: Request) => new Response(request.method) };");
    cluster.function("typed", "--env node-apps --code typed.ts").await;
    cluster.serves("typed", "GET").await;
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn go_and_perl_servers_run_in_the_server_image() {
    let cluster = Cluster::shared("servers").await;
    copy_example(&cluster, "go").await;
    assert_eq!(deploy(&cluster, "go", "", "/notes").await.body, "[]\n");

    copy_example(&cluster, "perl").await;
    deploy(&cluster, "perl", "", "/count").await;
    let counted = Reply::of(cluster.request(Method::POST, "perl/count").body("to be to")).await;
    assert_eq!(counted.body, "2 to\n1 be\n");
}
