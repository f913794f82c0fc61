//! A store of either kind, on a clock that the test moves.

use std::{
    path::PathBuf,
    sync::Arc,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use fissile_durable::{
    Append, Claim, Claimed, Clock, Collection, CollectionKind, Ending, Enqueue, JobId, Name, OpenError,
    Store, Write, Written,
};
use fissile_test_postgres::Postgres;
use fissile_test_wait::until;
use jiff::Timestamp;
use tempfile::TempDir;

pub(crate) const LEASE: Duration = Duration::from_secs(15);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) enum Place {
    Folder(TempDir),
    Server(Postgres),
}

pub(crate) struct Fixture {
    pub(crate) store: Store,
    pub(crate) place: Place,
    seconds: Arc<AtomicI64>,
}

impl Place {
    pub(crate) fn file(&self) -> PathBuf {
        let Self::Folder(folder) = self else { panic!("not an embedded store") };
        folder.path().join("durable.sqlite")
    }

    pub(crate) fn server(&mut self) -> &mut Postgres {
        let Self::Server(server) = self else { panic!("not PostgreSQL") };
        server
    }

    /// Waits for a store that has been dropped to release its file.
    pub(crate) async fn open(&self, clock: Clock) -> Result<Store, OpenError> {
        if let Self::Server(server) = self {
            return Store::connect(&server.url().parse().unwrap(), clock).await;
        }
        until("the file to be free", async || match Store::open(&self.file(), clock.clone()) {
            Err(OpenError::InUse(path)) => Err(path),
            other => Ok(other),
        })
        .await
    }
}

impl Fixture {
    pub(crate) async fn embedded() -> Self {
        Self::at(Place::Folder(TempDir::new().unwrap())).await
    }

    pub(crate) async fn postgres() -> Self {
        Self::at(Place::Server(Postgres::start())).await
    }

    async fn at(place: Place) -> Self {
        let seconds = Arc::new(AtomicI64::new(1_800_000_000));
        let shared = seconds.clone();
        let clock = Clock::new(move || Timestamp::from_second(shared.load(Relaxed)).unwrap());
        Self { store: place.open(clock).await.unwrap(), place, seconds }
    }

    pub(crate) fn advance(&self, time: Duration) {
        self.seconds.fetch_add(time.as_secs() as i64, Relaxed);
    }

    /// Closes the store, and leaves one in memory in its place.
    pub(crate) fn close(&mut self) {
        self.store = Store::in_memory(self.store.clock().clone()).unwrap();
    }

    pub(crate) async fn reopen(&mut self) {
        self.close();
        self.store = self.place.open(self.store.clock().clone()).await.unwrap();
    }

    pub(crate) async fn write(&self, write: Write) -> Written {
        self.store.write(write).await.unwrap()
    }

    pub(crate) async fn enqueue(&self, queue: &Name, body: &'static str) -> JobId {
        let job = Enqueue::new(queue, "header", body);
        let id = job.id;
        assert_eq!(self.write(Write::Enqueue(job)).await, Written::Enqueued);
        id
    }

    pub(crate) async fn claim(&self, queue: &Name, max_jobs: usize) -> Claimed {
        claimed(self.write(claim(queue, max_jobs, u64::MAX)).await)
    }

    pub(crate) async fn counters(&self, kind: CollectionKind, name: &Name) -> Collection {
        self.store.collection(kind, name).await.unwrap()
    }
}

pub(crate) fn name(name: &str) -> Name {
    Name::new("shop", name)
}

pub(crate) fn claim(queue: &Name, max_jobs: usize, max_running: u64) -> Write {
    Write::Claim(Claim { queue: queue.clone(), max_jobs, max_running, lease_time: LEASE })
}

pub(crate) fn claimed(written: Written) -> Claimed {
    let Written::Claimed(claimed) = written else { panic!("{written:?}") };
    claimed
}

pub(crate) fn ids(claimed: &Claimed) -> Vec<JobId> {
    claimed.jobs.iter().map(|claimed| claimed.job.id).collect()
}

pub(crate) fn success() -> Ending {
    Ending {
        outcome: "ok".into(),
        result: "result".into(),
        keep_for: HOUR,
        keeps_dedup_key: true,
        ..Ending::default()
    }
}

pub(crate) fn death() -> Ending {
    Ending {
        is_dead: true,
        attempts: Some(3),
        outcome: "500".into(),
        keep_for: 24 * HOUR,
        ..Ending::default()
    }
}

pub(crate) fn append(log: &Name, body: impl Into<bytes::Bytes>) -> Write {
    Write::Append(Append { log: log.clone(), header: "type".into(), body: body.into(), quota: None })
}
