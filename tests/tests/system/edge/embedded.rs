//! The axum example, fed by the real daemon.

use std::process::Command;

use fissile_tests::{Process, Reply, until};

use super::fleet::{Fleet, http, logged_address};

#[tokio::test]
async fn the_axum_example_serves_cold_and_warm_requests_beside_its_own_page() {
    let fleet = Fleet::start(0).await;
    let code = "import flask, itertools\ncalls = itertools.count(1)\n\
                def main():\n    return f\"{next(calls)} {flask.request.headers['X-Forwarded-For']}\"\n";
    fleet.deploy("count", code, "").await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_test-axum-example"));
    command
        .args(["127.0.0.1:0", &format!("http://{}", fleet.feed)])
        .arg(fleet.project.home().join("feed-token"));
    let app = Process::spawn(command);
    let address = logged_address(&app, "address=").await;

    let get = async |path: &str| Reply::of(http().get(format!("http://{address}{path}"))).await;
    until("the route", async || (get("/count").await.status == 405).then_some(()).ok_or("none")).await;
    for expected in ["1 127.0.0.1", "2 127.0.0.1"] {
        assert_eq!(Reply::of(http().post(format!("http://{address}/count"))).await.body, expected);
    }
    fleet.project.ok("access create --name office --allow-address 192.0.2.0/24").await;
    fleet.project.ok("route create --url /office --function count --access office").await;
    until("the policy", async || (get("/office").await.status == 403).then_some(()).ok_or("none")).await;
    fleet.project.ok("access update --name office --allow-address 127.0.0.1").await;
    until("its change", async || (get("/office").await.status == 200).then_some(()).ok_or("none")).await;
    assert_eq!(get("/status").await.body, "ready: true, held: 0\n");
}
