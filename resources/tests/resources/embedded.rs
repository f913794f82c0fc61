use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use fissile_resources::{
    ConfigMap, Error, Event, Function, Kind, Query, Resource, Store,
    store::{Mode, OpenError, conformance},
};
use futures_util::StreamExt;
use serde_json::json;

#[tokio::test]
async fn conforms_in_memory_and_on_disk() {
    conformance::run(&Store::in_memory(), "a", "b").await;
    let folder = tempfile::tempdir().unwrap();
    conformance::run(&Store::open(&folder.path().join("store")).unwrap(), "a", "b").await;
}

#[tokio::test]
async fn acknowledged_writes_survive_a_kill() {
    // The test starts itself again as the writer.
    if let Some(path) = std::env::var_os("WRITER_STORE") {
        let store = Store::open(path.as_ref()).unwrap();
        for index in 0..100_000 {
            let written = store.create(&ConfigMap::named("default", &format!("c{index}"))).await.unwrap();
            println!("\nwrote {} {}", written.name(), written.resource_version());
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let mut writer = Command::new(std::env::current_exe().unwrap())
        .args(["acknowledged_writes_survive_a_kill", "--nocapture"])
        .env("WRITER_STORE", &path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut writes = lines.filter_map(|line| line.strip_prefix("wrote ").map(str::to_owned));
    let acknowledged: Vec<_> = writes.by_ref().take(30).collect();
    let second_opener = Store::open(&path);
    writer.kill().unwrap();
    writer.wait().unwrap();
    assert!(matches!(second_opener, Err(OpenError::InUse(_))));

    let store = Store::open(&path).unwrap();
    assert_eq!(acknowledged.len(), 30);
    for (name, version) in acknowledged.iter().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(store.get::<ConfigMap>("default", name).await.unwrap().resource_version(), version);
    }
    let later = store.create(&ConfigMap::named("default", "later")).await.unwrap();
    assert!(later.resource_version().parse::<u64>().unwrap() > 31);
}

#[test]
fn refuses_a_newer_format_and_a_foreign_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let database = redb::Database::create(&path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
        .unwrap()
        .insert("format", 2)
        .unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(matches!(Store::open(&path), Err(OpenError::NewerFormat(_, 2))));

    std::fs::write(&path, "my notes").unwrap();
    assert!(matches!(Store::open(&path), Err(OpenError::Unreadable(..))));
    assert_eq!(std::fs::read(&path).unwrap(), b"my notes");
}

#[tokio::test]
async fn a_watch_that_falls_behind_lists_again() {
    let store = Store::in_memory();
    let doomed = store.create(&Function::named("default", "doomed")).await.unwrap();
    let mut events = store.watch::<Function>(Query::all());
    assert_eq!(events.next().await, Some(Event::Listed(vec![doomed.clone()])));

    store.delete::<Function>("default", "doomed").await.unwrap();
    for index in 0..10 {
        let big = json!({"metadata": {"name": format!("c{index}")}, "data": {"a": "x".repeat(1 << 20)}});
        store.raw().create(Kind::CONFIG_MAP, big, Mode::Commit).await.unwrap();
    }
    assert_eq!(events.next().await, Some(Event::Listed(vec![])));
    let all = Query::all();
    let mut old = store.raw().watch(Kind::FUNCTION, &all, doomed.resource_version()).await.unwrap();
    assert_eq!(old.next().await, Some(Err(Error::Expired)));
    assert!(matches!(store.raw().watch(Kind::FUNCTION, &all, "999").await, Err(Error::Expired)));
}

#[tokio::test]
async fn one_bad_object_breaks_nothing() {
    let store = Store::in_memory();
    let bad = |name| json!({"metadata": {"name": name}, "spec": {"concurrency": "many"}});
    store.raw().create(Kind::FUNCTION, bad("bad"), Mode::Commit).await.unwrap();
    let good = store.create(&Function::named("default", "good")).await.unwrap();
    let mut events = store.watch::<Function>(Query::all());
    assert_eq!(events.next().await, Some(Event::Listed(vec![good])));

    store.raw().create(Kind::FUNCTION, bad("worse"), Mode::Commit).await.unwrap();
    let better = store.create(&Function::named("default", "better")).await.unwrap();
    assert!(matches!(events.next().await, Some(Event::Deleted(it)) if it.name() == "worse"));
    assert_eq!(events.next().await, Some(Event::Applied(better)));
    assert_eq!(store.list::<Function>(&Query::all()).await.unwrap().len(), 2);
    let error = store.get::<Function>("default", "bad").await.unwrap_err();
    assert!(error.to_string().contains("spec.concurrency"), "{error}");
}
