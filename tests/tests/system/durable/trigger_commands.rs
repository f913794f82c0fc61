//! What the commands of timers and topic triggers keep, show and warn of.

use std::io::{BufRead, BufReader, Write};
use std::{fs, net::TcpListener};

use fissile_tests::{Output, Platform, Program, Project, assert_has};
use serde_json::json;

#[tokio::test]
async fn an_apply_keeps_a_pause_unless_the_file_speaks_of_it() {
    let platform = Platform::start().await;
    platform.ok("spec init").await;
    let write_timer = |fields: &str| {
        let spec = format!("{{functionref: {{name: f}}, {fields}}}");
        platform.write("specs/t.yaml", format!("kind: TimeTrigger\nmetadata: {{name: t}}\nspec: {spec}\n"));
    };
    let is_paused = async || platform.json("timer get --name t").await["spec"]["paused"] == true;

    write_timer("cron: '@daily'");
    platform.ok("spec apply").await;
    platform.ok("timer pause --name t").await;
    assert_eq!(platform.ok("spec diff").await, "");
    assert_has(&platform.ok("spec apply").await, &["up to date"]);
    write_timer("cron: '@hourly'");
    assert_has(&platform.ok("spec apply").await, &["updated"]);
    assert!(is_paused().await);

    write_timer("cron: '@hourly', paused: false");
    assert_has(&platform.run("spec diff").await.stdout, &["-  paused: true"]);
    platform.ok("spec apply").await;
    assert!(!is_paused().await);
    assert_has(&platform.ok("spec apply").await, &["up to date"]);

    write_timer("cron: '@hourly', paused: true");
    platform.ok("spec apply").await;
    assert!(is_paused().await);
}

#[tokio::test]
async fn a_topic_triggers_spec_has_no_warning_but_for_an_unknown_setting() {
    let project = Project::default();
    project.ok("spec init").await;
    project
        .ok("mqt create --spec --name t --function f --mqtype statestore --topic in --parallelism 2")
        .await;
    let stderr = project.run("spec validate").await.stderr;
    assert!(!stderr.contains("no effect"), "{stderr}");
    assert_has(&project.ok("mqt create --dry --function f --topic in").await, &["cooldownPeriod: 300"]);

    let path = "specs/mqtrigger-t.yaml";
    project.write(path, fs::read_to_string(project.path(path)).unwrap().replace("parallelism", "paralelism"));
    assert_has(&project.run("spec validate").await.stderr, &["spec.metadata.paralelism", "has no effect"]);
}

#[tokio::test]
async fn a_trigger_that_cannot_work_says_so_when_it_is_made_and_shown() {
    let platform = Platform::start().await;
    let created = platform.run("mqt create --name k --function f --topic in").await;
    assert!(created.status.success());
    assert_has(&created.stderr, &["gets no messages", "--mqtype statestore"]);

    let create = "mqt create --name t --function f --mqtype statestore --topic in --parallelism 4";
    let stderr = platform.run(&format!("{create} --metadata concurrency=2")).await.stderr;
    assert_has(&stderr, &["spec.metadata.concurrency has no effect"]);
    assert!(!stderr.contains("gets no messages"), "{stderr}");

    platform.ok("topic publish --topic in --data x").await;
    platform.ok("mqt wait --name t --for condition=Delivering=False").await;
    assert_has(&platform.ok("mqt get --name t").await, &["Parallelism:  4", "Cause:"]);

    assert!(!platform.ok("topic peek --topic in").await.contains("KEY"));
    platform.ok("topic publish --topic in --data x --key customer-3").await;
    assert_has(&platform.ok("topic peek --topic in").await, &["KEY", "customer-3"]);
}

#[tokio::test]
async fn a_timers_failed_reply_ends_its_line_and_its_dead_letter_names_it() {
    let platform = Platform::start().await;
    platform.ok("env create --name python --image fission/python-env --poolsize 1").await;
    platform.write("f.py", "def main():\n    return 'nope', 500\n");
    platform.ok("fn create --name f --env python --code f.py").await;
    platform.ok("timer create --name report --function f --cron @yearly --max-attempts 1").await;

    let output = platform.run("timer run --name report --wait").await;
    assert_eq!(output.stdout, "nope");
    assert!(output.stderr.contains("\n\nError: "), "{output:?}");
    assert_has(&platform.ok("fn dlq list --function f").await, &["SOURCE", "timer/report"]);

    platform.ok("timer create --name lost --function none --cron @yearly").await;
    assert_has(&platform.fails("timer run --name lost --wait").await, &["doesn't exist"]);
}

#[tokio::test]
async fn a_list_of_topics_goes_past_one_page() {
    // A real page has 10,000 topics, so a server stands in for the router.
    let platform = Platform::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut list = platform.command(Program::Cli, "topic list");
    list.env("FISSION_ROUTER_INTERNAL_URL", listener.local_addr().unwrap().to_string());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok).take(2) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let page = if head[0].contains("token=next") {
                json!({"topics": [{"topic": "second"}]})
            } else {
                json!({"topics": [{"topic": "first"}], "nextToken": "next"})
            };
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{page}").unwrap();
        }
    });
    assert_has(&Output::of(list).await.stdout, &["first", "second"]);
}
