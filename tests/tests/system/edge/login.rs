use fissile_tests::{Output, Process, Program, Project, Reply, assert_has, until};

use super::fleet::http;

#[tokio::test]
async fn token_create_opens_a_router_that_requires_login() {
    let project = Project::default();
    let listen =
        ["", "internal-", "api-", "metrics-"].map(|name| format!("--{name}listen 127.0.0.1:0")).join(" ");
    let mut up = project.command(Program::Cli, &format!("up --demo --auth {listen}"));
    up.env("AUTH_PASSWORD", "open sesame").env("JWT_SIGNING_KEY", "key");
    let up = Process::spawn(up);
    let record = until("the platform", async || std::fs::read(project.home().join("listeners.json"))).await;
    let url = format!(
        "http://{}/hello",
        serde_json::from_slice::<serde_json::Value>(&record).unwrap()["router"].as_str().unwrap()
    );

    assert_eq!(Reply::of(http().get(&url)).await.status, 401, "{}", up.log());
    assert_has(&project.fails("token create --username admin --password guess").await, &["refused"]);
    let token =
        Output::of(project.command(Program::Cli, "token create --username admin --password 'open sesame'"))
            .await;
    assert_eq!(
        Reply::of(http().get(&url).bearer_auth(token.stdout.trim())).await.body,
        "Hello from Fissile!\n"
    );
}
