//! What is particular to the embedded store: its file.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use fissile_durable::{Clock, Enqueue, Error, FinishedLimit, OpenError, Store, Write, holds_data};
use fissile_test_wait::until;

use crate::fixture::{Fixture, HOUR, ids, name, success};

#[tokio::test]
async fn the_file_is_private_and_has_one_user_at_a_time() {
    let fixture = Fixture::embedded().await;
    fixture.enqueue(&name("q"), "").await;
    let file = fixture.place.file();
    for entry in fs::read_dir(file.parent().unwrap()).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    assert!(matches!(Store::open(&file, Clock::system()), Err(OpenError::InUse(_))));
}

#[tokio::test]
async fn jobs_that_were_running_are_free_as_soon_as_it_opens_again() {
    let mut fixture = Fixture::embedded().await;
    let id = fixture.enqueue(&name("q"), "").await;
    fixture.claim(&name("q"), 1).await;
    fixture.reopen().await;

    let claimed = fixture.claim(&name("q"), 1).await;
    assert_eq!(ids(&claimed), [id]);
    assert!(claimed.jobs[0].was_interrupted);
}

#[tokio::test]
async fn nothing_is_acknowledged_once_the_file_has_been_deleted() {
    let fixture = Fixture::embedded().await;
    fs::remove_file(fixture.place.file()).unwrap();
    let refusal = fixture.store.write(Write::Enqueue(Enqueue::new(&name("q"), "", ""))).await;
    assert!(matches!(refusal, Err(Error::Unavailable(cause)) if cause.contains("deleted")));
}

#[tokio::test]
async fn a_damaged_file_is_named_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("durable.sqlite");
    let rubbish = "not a database ".repeat(500);
    fs::write(&file, &rubbish).unwrap();

    let error = Store::open(&file, Clock::system()).unwrap_err().to_string();
    assert!(error.contains("durable.sqlite") && error.contains("not a database"), "{error}");
    assert_eq!(fs::read_to_string(&file).unwrap(), rubbish);
}

#[tokio::test]
async fn the_file_shrinks_after_a_backlog() {
    let mut fixture = Fixture::embedded().await;
    for _ in 0..20 {
        let jobs = (0..16).map(|_| Write::Enqueue(Enqueue::new(&name("q"), "", vec![7; 256 << 10])));
        fixture.store.commit(jobs.collect()).await.unwrap();
    }
    let mebibytes = |fixture: &Fixture| fs::metadata(fixture.place.file()).unwrap().len() >> 20;
    assert!(mebibytes(&fixture) > 70);

    while let Some(claimed) = fixture.claim(&name("q"), 1).await.jobs.pop() {
        fixture.write(Write::Finish(claimed.job.lease(), success())).await;
    }
    fixture.advance(HOUR);
    fixture.store.sweep(FinishedLimit { jobs: 0, bytes: 0, namespace_bytes: 0 }).await.unwrap();
    fixture.reopen().await;
    assert!(mebibytes(&fixture) < 20, "{}", mebibytes(&fixture));
}

#[tokio::test]
async fn a_backup_that_is_copied_over_a_crashed_store_opens_as_it_was() {
    let copy = |from: &Path, to: &Path| {
        for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), to.join(file.file_name())).unwrap();
        }
    };
    let mut fixture = Fixture::embedded().await;
    let file = fixture.place.file();
    let kept = fixture.enqueue(&name("q"), "").await;
    fixture.close();
    until("the file to be free", async || holds_data(&file).await).await;
    let backup = tempfile::tempdir().unwrap();
    copy(file.parent().unwrap(), backup.path());

    // A copy of a store that is open is what a crash leaves.
    fixture.reopen().await;
    fixture.enqueue(&name("q"), "").await;
    let crashed = Fixture::embedded().await.place;
    let target = crashed.file();
    until("the file to be free", async || holds_data(&target).await).await;
    copy(file.parent().unwrap(), target.parent().unwrap());
    copy(backup.path(), target.parent().unwrap());

    fixture.store = crashed.open(fixture.store.clock().clone()).await.unwrap();
    assert_eq!(ids(&fixture.claim(&name("q"), 9).await), [kept]);
}
