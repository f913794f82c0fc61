//! The commands for asynchronous calls, dead letters, topics, state and the database.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use fissile_test_postgres::Postgres;
use fissile_tests::{Output, Platform, Program, Project, assert_has, until_true};
use serde_json::json;

use crate::with_shell;

/// Not UTF-8, and with a sequence that would clear a terminal.
const BINARY: &[u8] = b"\xff\x00\x1b[2J";

async fn create(platform: &Platform, name: &str, script: &str, flags: &str) {
    platform.write(&format!("{name}.sh"), script);
    platform.ok(&format!("fn create --name {name} --env sh --code {name}.sh {flags}")).await;
}

/// Returns the call's id.
async fn enqueue(platform: &Platform, flags: &str) -> String {
    let receipt = platform.ok(&format!("fn test --async {flags}")).await;
    receipt.strip_prefix("Accepted (202)\ninvocationId: ").unwrap().trim().to_owned()
}

async fn count(platform: &Platform, line: &str) -> usize {
    platform.json(line).await.as_array().unwrap().len()
}

#[tokio::test]
async fn a_call_is_queued_followed_and_cancelled() {
    let platform = with_shell().await;
    create(&platform, "f", "cat", "").await;
    assert_eq!(platform.ok("fn test --name f --method POST -b first --async --wait").await, "first");

    let id = enqueue(&platform, "--name f --method POST -b second --dedup-key k").await;
    assert_eq!(enqueue(&platform, "--name f --dedup-key k").await, id);
    let digits = id.strip_prefix("asyncinv/").unwrap();
    assert_eq!(platform.ok(&format!("invocation result --id {digits} --wait")).await, "second");
    assert_has(&platform.ok(&format!("invocation get --id {id}")).await, &["succeeded", "Status:       200"]);
    assert_has(&platform.fails(&format!("invocation cancel --id {id}")).await, &["409"]);

    let delayed = enqueue(&platform, "--name f --delay 1h").await;
    enqueue(&platform, "--name f --delay 1h").await;
    enqueue(&platform, "--name f --delay 1h").await;
    let result = format!("invocation result --id {delayed}");
    assert_has(&platform.fails(&result).await, &["is pending", "--wait"]);
    assert_has(&platform.fails(&format!("{result} --wait --timeout 100ms")).await, &["has not ended"]);
    assert_has(&platform.ok("fn describe --name f").await, &["3 pending, 0 running"]);
    assert_eq!(platform.json("invocation queues").await[0]["pending"], 3);
    assert_has(&platform.ok("invocation list --function f --state pending").await, &[&delayed]);
    assert_eq!(count(&platform, "invocation list --function f").await, 5);
    assert_has(&platform.run("invocation list --function f --limit 2").await.stderr, &["the first 2"]);

    platform.ok(&format!("invocation cancel --id {delayed}")).await;
    assert_has(&platform.fails(&result).await, &["was cancelled"]);
    assert_has(&platform.ok("invocation cancel --function f --all").await, &["cancelled 2 calls"]);

    assert_has(&platform.fails("fn test --name f --async --delay soon").await, &["not queued", "400"]);
    assert_has(&platform.fails(&format!("invocation get --id {}", "0".repeat(32))).await, &["404"]);
    assert_has(&platform.fails("invocation get --id 12").await, &["32 hexadecimal digits"]);
}

#[tokio::test]
async fn dead_letters_are_listed_redriven_and_purged() {
    let platform = with_shell().await;
    platform.ok("env create -n shop --name sh --image fission/binary-env --poolsize 1").await;
    for (name, namespace) in [("f", "default"), ("g", "default"), ("f", "shop")] {
        create(&platform, name, "exit 1", &format!("-n {namespace} --async-retry-max-attempts 1")).await;
        let failure = platform.fails(&format!("fn test -n {namespace} --name {name} --async --wait")).await;
        assert_has(&failure, &["failed after 1 attempt", "500", "retries exhausted"]);
    }
    assert_eq!(count(&platform, "fn dlq list").await, 3);
    assert_eq!(count(&platform, "fn dlq list -n default").await, 2);
    assert_eq!(count(&platform, "fn dlq list -n ''").await, 2);
    let letters = platform.json("fn dlq list --function g").await;
    let id = letters[0]["id"].as_str().unwrap();
    assert_has(&platform.ok("fn dlq list").await, &["REASON", id, "retries exhausted"]);
    assert_has(&platform.ok(&format!("fn dlq show --id {id}")).await, &["\"envelope\""]);

    platform.write("g.sh", "echo mended");
    platform.ok("fn update --name g --code g.sh --wait").await;
    assert_eq!(platform.ok(&format!("fn dlq redrive --id {id}")).await, "redrove 1 dead letter\n");
    assert_eq!(platform.ok(&format!("invocation result --id {id} --wait")).await, "mended\n");
    assert_has(&platform.fails(&format!("fn dlq redrive --id {id}")).await, &["no dead letter"]);

    // Neither of these may be taken for "all".
    platform.fails("fn dlq purge f").await;
    platform.fails("fn dlq purge --function ''").await;
    let purged = platform.ok("fn dlq purge --function f").await;
    assert_eq!(purged, "purged 1 dead letter of function 'f' in namespace 'default'\n");
    assert_eq!(platform.ok("fn dlq redrive --all").await, "redrove 1 dead letter in all namespaces\n");
    until_true("the call to fail again", async || count(&platform, "fn dlq list").await == 1).await;
    assert_eq!(platform.ok("fn dlq purge").await, "purged 1 dead letter in all namespaces\n");
}

#[tokio::test]
async fn a_topic_is_published_to_read_replayed_and_purged() {
    let platform = with_shell().await;
    create(&platform, "f", "cat", "").await;
    platform.ok("mqt create --name t --function f --mqtype statestore --topic in --resptopic out").await;
    platform.ok("mqt wait --name t").await;
    assert_has(&platform.ok("topic publish --topic in --data '@a\nb' --key 'k&=1'").await, &["event 1"]);
    let responses = async || platform.json("topic peek --topic out").await["head"].clone();
    until_true("a response", async || responses().await == 1).await;
    assert_eq!(platform.json("topic peek --topic in").await["events"][0]["key"], "k&=1");
    assert_has(&platform.ok("topic replay --trigger t --from start").await, &["from event 1"]);
    until_true("a second response", async || responses().await == 2).await;
    assert_has(&platform.ok("topic list").await, &["TRIGGER:LAG", "t:0"]);

    platform.write("event", BINARY);
    platform.ok("topic publish --topic in --from-file event --content-type image/png").await;
    let table = platform.ok("topic peek --topic in").await;
    assert_has(&table, &["head: 2", "@a\\nb", "image/png", "(6 bytes of binary data)"]);
    assert_has(&platform.ok("topic purge --topic in").await, &["purged 2 events"]);
    assert_has(&platform.fails("topic publish --topic a/b --data x").await, &["400"]);
    assert_has(&platform.fails("topic replay --trigger none --from start").await, &["404"]);
}

#[tokio::test]
async fn peek_reads_past_one_page() {
    let platform = Platform::start().await;
    for _ in 0..103 {
        platform.ok("topic publish --topic t --data x").await;
    }
    for (flags, expected) in [("--limit 102", 2..=103), ("--limit 101 --from 1", 1..=101), ("", 94..=103)] {
        let answer = platform.json(&format!("topic peek --topic t {flags}")).await;
        let found = answer["events"].as_array().unwrap().iter().map(|event| event["seq"].as_u64().unwrap());
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{flags}");
    }
}

#[tokio::test]
async fn state_takes_any_key_and_any_value() {
    let platform = with_shell().await;
    create(&platform, "f", "echo", "--state --state-keyspace shared").await;
    let keys = ["%2F", ".", "..", "a b+c?d#e", "a/../b", "é"];
    for key in keys {
        assert_eq!(
            platform.ok(&format!("fn state set --name f --key '{key}' --value '{key}'")).await,
            "key set\n"
        );
        assert_eq!(platform.ok(&format!("fn state get --keyspace shared --key '{key}'")).await, key);
    }
    assert_eq!(platform.json("fn state list --name f").await, json!(keys));
    assert_eq!(platform.ok("fn state list --name f --prefix 'a b+'").await, "a b+c?d#e\n");

    platform.write("value", BINARY);
    let mut set = platform.command(Program::Cli, "fn state set --name f --key k --from-file /dev/stdin");
    assert!(set.stdin(fs::File::open(platform.path("value")).unwrap()).output().unwrap().status.success());
    let got = platform.command(Program::Cli, "fn state get --name f --key k").output().unwrap();
    assert_eq!(got.stdout, BINARY);
    let version = String::from_utf8(got.stderr).unwrap().strip_prefix("version: ").unwrap().trim().to_owned();
    assert_has(&platform.fails("fn state set --name f --key k --value v --if-version 0").await, &["412"]);
    assert_has(&platform.fails("fn state increment --name f --key k").await, &["409"]);
    platform.ok(&format!("fn state delete --name f --key k --if-version {version}")).await;
    let missing = platform.fails("fn state get --name f --key k").await;
    assert!(missing.contains("404") && !missing.contains('{'), "{missing}");

    assert_eq!(platform.ok("fn state increment --name f --key n").await, "1\n");
    assert_eq!(platform.ok("fn state increment --name f --key n --by -5").await, "-4\n");

    platform.ok("fn update --name f --state=false").await;
    assert_has(&platform.fails("fn state list --name f").await, &["has no state", "--state"]);
    let mut elsewhere = platform.command(Program::Cli, "fn state get --keyspace shared --key n");
    elsewhere.env("FISSION_ROUTER_INTERNAL_URL", platform.address("metrics").to_string());
    elsewhere.env("FISSION_STATESVC_URL", platform.address("internal").to_string());
    assert_eq!(Output::of(elsewhere).await.stdout, "-4");
    platform.ok("fn state clear --keyspace shared").await;
    assert_eq!(platform.ok("fn state list --keyspace shared").await, "");
}

#[tokio::test]
async fn check_says_whether_the_durable_store_is_on() {
    let platform = Platform::start().await;
    assert_has(&platform.ok("check").await, &["√ the durable store answers (0 queues)"]);
    let mut unsigned = platform.command(Program::Cli, "topic list");
    unsigned.env("FISSION_INTERNAL_AUTH_SECRET", "wrong");
    assert_has(&Output::of(unsigned).await.stderr, &["401", "FISSION_INTERNAL_AUTH_SECRET"]);

    // Only a cluster's daemon can run without the store, so a server stands in for its router.
    for (status, passes, line) in [
        ("501 Not Implemented", true, "√ the durable store answers (it is turned off)"),
        ("503 Service Unavailable", false, "× the durable store answers: cause (503"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut check = platform.command(Program::Cli, "check");
        check.env("FISSION_ROUTER_INTERNAL_URL", listener.local_addr().unwrap().to_string());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let _end_of_head = BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 5\r\n\r\ncause").unwrap();
        });
        let output = Output::of(check).await;
        assert_has(&output.stdout, &[line]);
        assert_eq!(output.status.success(), passes);
    }
}

#[tokio::test]
async fn import_needs_a_stopped_platform_and_never_prints_the_url() {
    let mut platform = Platform::start().await;
    let import = "database import --database-url 'postgres://user:hunter2@[broken/db'";
    assert_has(&platform.fails(import).await, &["is running; stop it first"]);
    platform.process.kill();
    let error = platform.fails(import).await;
    assert!(error.contains("--database-url") && !error.contains("hunter2"), "{error}");
    assert_eq!(platform.fails(&import.replace("--database-url ", "")).await, error);
}

#[tokio::test]
async fn mistakes_are_named_with_their_remedy() {
    let platform = with_shell().await;
    create(&platform, "f", "exit 1", "--state --async-retry-max-attempts 1").await;
    platform.fails("fn test --name f --async --wait").await;
    assert_has(&platform.ok("invocation list --function f --state failed").await, &["failed", "CAUSE"]);
    assert_eq!(count(&platform, "invocation list --function f --state succeeded").await, 0);
    for (line, expected) in [
        ("invocation list --function typo", "typo"),
        ("invocation cancel --function typo --all", "typo"),
        ("fn state clear --keyspace typo", "has no keys"),
        ("fn update --name f --async-max-age 7d", "168h"),
        ("fn test --name f --async --delay 1d", "24h"),
        ("fn dlq redrive", "--all"),
    ] {
        assert_has(&platform.fails(line).await, &[expected]);
    }
    platform.ok("fn state clear --keyspace f").await;

    platform.ok("fn state set --name f --key k --value tea").await;
    let merged = fs::File::create(platform.path("merged")).unwrap();
    let mut get = platform.command(Program::Cli, "fn state get --name f --key k");
    assert!(get.stdout(merged.try_clone().unwrap()).stderr(merged).status().unwrap().success());
    assert_eq!(fs::read_to_string(platform.path("merged")).unwrap(), "version: 1\ntea");

    let created = platform.run("fn create --name g --env sh --code f.sh --async-on-failure typo").await;
    assert_has(&created.stderr, &["'typo' does not exist"]);
    let updated =
        platform.run("fn update --name g --async-on-success f:prod --async-on-failure f:f-v3").await;
    assert_has(&updated.stderr, &["no alias 'prod'", "'f-v3' does not exist"]);
    assert_has(&platform.ok("fn describe --name g").await, &["function f:prod", "function f:f-v3"]);

    enqueue(&platform, "--name f --delay 1h").await;
    assert_has(
        &platform.run("fn delete --name f").await.stderr,
        &["1 asynchronous call waiting", "dead letter"],
    );
    assert_eq!(count(&platform, "invocation list --function f --state cancelled").await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn import_moves_the_work_to_postgres() {
    let postgres = Postgres::start();
    let mut platform = with_shell().await;
    create(&platform, "k", "echo", "--state").await;
    platform.ok("fn state set --name k --key a --value kept").await;
    platform.ok("topic publish --topic t --data kept").await;
    platform.process.kill();

    let mut import = platform.command(Program::Cli, "database import");
    import.env("FISSILE_DATABASE_URL", postgres.url());
    assert_has(&Output::of(import).await.stdout, &["Moved to the database", "events 1"]);

    let moved = Platform::start_in(Project::default(), &format!("--database-url {}", postgres.url())).await;
    assert_eq!(moved.ok("fn state get --keyspace k --key a").await, "kept");
    assert_has(&moved.ok("topic peek --topic t").await, &["kept"]);
}
