//! What is particular to PostgreSQL: several daemons, outages, logins and TLS.

use std::{collections::HashSet, fs};

use fissile_durable::{
    Clock, DatabaseUrl, Enqueue, Error, Increment, Name, OpenError, Put, Store, Wakeup, Write,
};
use fissile_test_postgres::Postgres;
use fissile_test_wait::{soon, until};
use futures_util::future::join_all;

use crate::fixture::{Fixture, append, claim, claimed, name, success};

async fn connect(url: &str) -> Result<Store, OpenError> {
    Store::connect(&url.parse().unwrap(), Clock::system()).await
}

fn put() -> Write {
    Write::Put(Put::new(&name("k"), "k", "v"))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn daemons_that_start_together_share_jobs_and_counters_without_deadlock() {
    // The store must not depend on the server's defaults.
    let settings = "default_transaction_isolation = 'repeatable read'\nsynchronous_commit = off\n";
    let server = Postgres::start_with(&[("postgresql.auto.conf", settings)]);
    let url = server.url();
    let stores: Vec<_> =
        join_all((0..3).map(|_| connect(&url))).await.into_iter().map(Result::unwrap).collect();
    let queue = name("q");
    let jobs = (0..300).map(|_| Write::Enqueue(Enqueue::new(&queue, "", "")));
    stores[0].commit(jobs.collect()).await.unwrap();

    let count = |namespace| {
        let keyspace = Name::new(namespace, "counts");
        Write::Increment(Increment { keyspace, key: "n".into(), by: 1, time_to_live: None, quota: None })
    };
    let work = async |store: &Store, namespaces: [&'static str; 2]| {
        let mut done = Vec::new();
        while let Some(running) = claimed(store.write(claim(&queue, 1, 99)).await.unwrap()).jobs.pop() {
            let finish = Write::Finish(running.job.lease(), success());
            store.commit(vec![count(namespaces[0]), count(namespaces[1]), finish]).await.unwrap();
            done.push(running.job.id);
        }
        done
    };
    let shares =
        join_all([work(&stores[0], ["a", "b"]), work(&stores[1], ["b", "a"]), work(&stores[2], ["a", "b"])])
            .await;

    assert!(shares.iter().all(|share| !share.is_empty()));
    assert_eq!(shares.concat().len(), 300);
    assert_eq!(shares.concat().into_iter().collect::<HashSet<_>>().len(), 300);
    assert_eq!(stores[1].get(&Name::new("b", "counts"), "n").await.unwrap().unwrap().value, "300");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_outage_refuses_writes_and_afterwards_other_daemons_are_woken_again() {
    let mut fixture = Fixture::postgres().await;
    fixture.write(put()).await;
    fixture.place.server().kill();
    assert!(matches!(fixture.store.write(put()).await, Err(Error::Unavailable(_))));
    assert!(matches!(fixture.store.get(&name("k"), "k").await, Err(Error::Unavailable(_))));

    // A daemon may start during the outage.
    let other = fixture.place.open(Clock::system()).await.unwrap();
    let mut wakeups = other.subscribe();
    fixture.place.server().restart();
    assert_eq!(soon(wakeups.next()).await, Wakeup::All);
    assert_eq!(other.get(&name("k"), "k").await.unwrap().unwrap().version, 1);

    until("a write", async || fixture.store.write(append(&name("a\nb"), "")).await).await;
    assert_eq!(soon(wakeups.next()).await, Wakeup::Log(name("a\nb")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failed_statement_commits_none_of_its_group() {
    let mut fixture = Fixture::postgres().await;
    fixture.place.server().sql("ALTER TABLE fissile.entries ADD CHECK (version < 0)");
    let refusal = fixture.store.commit(vec![append(&name("log"), ""), put()]).await;
    assert!(matches!(refusal, Err(Error::Unavailable(_))));

    until("the next write", async || fixture.store.write(append(&name("log"), "")).await).await;
    assert_eq!(fixture.place.server().sql("SELECT count(*), max(sequence) FROM fissile.events"), "1|1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn mistakes_in_the_settings_and_a_newer_format_are_refused_at_the_start() {
    let server = Postgres::start();
    let url = server.url();
    let refusal = async |url: String| connect(&url).await.unwrap_err().to_string();
    assert!(refusal(url.replace("test-password", "wrong")).await.contains("password authentication failed"));
    assert!(refusal(format!("{url}_typo")).await.contains("\"postgres_typo\" does not exist"));

    // A user needs no more than a schema of its own.
    server.sql("CREATE USER limited PASSWORD 'test-password'");
    let limited = url.replace("//fissile:", "//limited:");
    assert!(refusal(limited.clone()).await.contains("permission denied"));
    server.sql("CREATE SCHEMA fissile AUTHORIZATION limited");
    connect(&limited).await.unwrap().write(put()).await.unwrap();

    server.sql("UPDATE fissile.store SET format = 2");
    assert!(refusal(limited).await.contains("format 2"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_serves_one_platform_until_another_adopts_it() {
    let mut server = Postgres::start();
    let url: DatabaseUrl = server.url().parse().unwrap();
    let connect_as = async |platform, predecessor| {
        Store::connect(&url.clone().owned_by(platform, predecessor), Clock::system()).await
    };
    connect_as("first", None).await.unwrap().write(put()).await.unwrap();
    for predecessor in [None, Some("third")] {
        let refusal = connect_as("second", predecessor).await;
        assert!(matches!(refusal, Err(OpenError::OtherPlatform(owner)) if owner == "first"));
    }

    // One that starts during an outage is refused when it connects.
    server.kill();
    let stranger = connect_as("second", None).await.unwrap();
    server.restart();
    assert!(stranger.write(put()).await.unwrap_err().to_string().contains("another platform"));

    let successor = connect_as("second", Some("first")).await.unwrap();
    assert!(successor.get(&name("k"), "k").await.unwrap().is_some());
    assert!(connect_as("first", None).await.is_err());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_is_used_and_the_certificate_is_checked_when_the_url_asks() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let own = certify();
    let server = Postgres::start_with(&[
        ("server.crt", &own.cert.pem()),
        ("server.key", &own.signing_key.serialize_pem()),
        ("postgresql.auto.conf", "ssl = on\n"),
        ("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256\n"),
    ]);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("own.pem"), own.cert.pem()).unwrap();
    fs::write(folder.path().join("other.pem"), certify().cert.pem()).unwrap();
    let write = async |query: String| {
        let store = connect(&format!("{}?{query}", server.url())).await.map_err(|error| error.to_string())?;
        store.write(put()).await.map(drop).map_err(|error| error.to_string())
    };
    let trusting = |file| format!("sslmode=verify-full&sslrootcert={}", folder.path().join(file).display());

    assert_eq!(write(String::new()).await, Ok(()));
    assert_eq!(write("sslmode=require".into()).await, Ok(()));
    assert_eq!(write(trusting("own.pem")).await, Ok(()));
    assert!(write(trusting("other.pem")).await.unwrap_err().contains("certificate"));
    assert!(write(trusting("absent.pem")).await.unwrap_err().contains("absent.pem"));
    assert!(write("sslmode=verify-full".into()).await.unwrap_err().contains("certificate"));
    assert!(write("sslmode=disable".into()).await.unwrap_err().contains("no encryption"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_schema_that_has_been_dropped_is_not_made_again() {
    let mut fixture = Fixture::postgres().await;
    fixture.write(put()).await;
    fixture.place.server().sql("DROP SCHEMA fissile CASCADE");
    assert!(fixture.store.write(put()).await.is_err());
    assert!(fixture.store.write(put()).await.unwrap_err().to_string().contains("the database is empty"));

    let url: DatabaseUrl = fixture.place.server().url().parse().unwrap();
    assert!(matches!(Store::connect(&url.in_use(), Clock::system()).await, Err(OpenError::Emptied)));
}
