//! The dashboard and the alert rules, against a Prometheus that scrapes the platform.

use std::{collections::BTreeSet, process::Command};

use fissile_tests::servers::{free_port, listening, tool};
use fissile_tests::{Process, Reply, until};
use futures_util::future::join_all;
use serde_json::Value;

use super::{python, with_python};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/monitoring");

async fn ask(port: u16, path: &str, query: &[(&str, &str)]) -> Value {
    let client = fissile_storage::http_client().no_proxy().build().unwrap();
    let reply = Reply::of(client.get(format!("http://127.0.0.1:{port}/api/v1/{path}")).query(query)).await;
    serde_json::from_str::<Value>(&reply.body).unwrap_or_default()["data"].take()
}

/// Waits until the rules whose conditions hold are exactly those that `wanted` picks.
async fn alerts(port: u16, wanted: impl Fn(&str) -> bool) {
    until("the alerts", async || {
        let answer = ask(port, "rules", &[]).await;
        let rules = answer["groups"][0]["rules"].as_array().ok_or(BTreeSet::new())?;
        let is_wrong = |rule: &&Value| {
            rule["health"] != "ok" || (rule["state"] != "inactive") != wanted(rule["name"].as_str().unwrap())
        };
        let wrong: BTreeSet<_> = rules.iter().filter(is_wrong).map(|rule| rule["name"].to_string()).collect();
        if wrong.is_empty() { Ok(()) } else { Err(wrong) }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs .ci/install-servers"]
async fn every_panel_has_data_and_every_alert_is_raised_by_its_fault() {
    let mut platform = with_python("--max-held 2").await;
    let port = free_port();
    let config = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{FOLDER}/alerts.yaml']\n\
         scrape_configs: [{{job_name: fissile, static_configs: [{{targets: ['{}']}}]}}]\n",
        platform.address("metrics")
    );
    platform.write("prometheus.yml", config);
    let mut command = Command::new(tool("prometheus/prometheus"));
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"])
        .current_dir(platform.path(""));
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let _server = listening(Process::spawn(command), port).await;
    python(&platform, "slow", "def main():\n    time.sleep(1.2)\n    return 'ok'", "--concurrency 1").await;
    python(&platform, "broken", "raise ValueError", "").await;
    alerts(port, |_| false).await;

    python(&platform, "refusing", "def main():\n    return 'no', 400", "").await;
    platform.run("fn test --name refusing --async --wait").await;
    alerts(port, |name| name == "FissileDeadLetters").await;
    std::fs::remove_file(platform.home().join("durable.sqlite")).unwrap();

    let trouble = until("the checks to end", async || {
        platform.fails("fn test --name refusing --async").await;
        join_all(["/broken", "/slow", "/slow", "/slow", "/slow"].map(|path| platform.get(path))).await;
        Err::<(), _>("they have not")
    });
    let checks = async {
        alerts(port, |name| name != "FissileNoRouterFed").await;
        let dashboard: Value =
            serde_json::from_slice(&std::fs::read(format!("{FOLDER}/dashboard.json")).unwrap()).unwrap();
        let targets =
            dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
        for target in targets {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
            let query = query.replace("$namespace", "default").replace("$function", "slow|broken");
            until(&query, async || {
                let answer = ask(port, "query", &[("query", &query)]).await;
                answer["result"].get(0).map(drop).ok_or(answer.clone())
            })
            .await;
        }
    };
    tokio::select! { () = checks => {}, () = trouble => unreachable!() }

    platform.process.kill();
    until("the last alert", async || {
        let raised = ask(port, "alerts", &[]).await.to_string();
        raised.contains("FissileNoRouterFed").then_some(()).ok_or(raised)
    })
    .await;
}
