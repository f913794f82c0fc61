//! A store's connections to PostgreSQL: one that writes, a few that read, and one that listens.

use std::{
    sync::Arc,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::{Mutex, broadcast};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, Connector};
use super::notifications;
use super::statement::Statement;
use super::url::DatabaseUrl;
use crate::columns::Row;
use crate::error::{Error, OpenError};
use crate::model::Wakeup;

const READERS: usize = 3;
/// A connection that takes longer is given up, since its server may have vanished without a word.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Postgres {
    connector: Connector,
    writer: Slot,
    /// Reads share these. Each sends its query without waiting for those before it.
    readers: [Slot; READERS],
    next_reader: AtomicUsize,
    /// Tells this store's notifications from those of other daemons.
    pub(super) origin: String,
    _listener: AbortOnDropHandle<()>,
}

/// A connection that is made when it is first needed, and again after it has failed.
#[derive(Default)]
struct Slot(Mutex<SlotState>);

#[derive(Default)]
enum SlotState {
    #[default]
    Empty,
    Connected(Arc<Connection>),
    /// Until `retry_at`, every use fails with this error, so that a server in trouble isn't flooded.
    Refused {
        error: Error,
        retry_at: Instant,
    },
}

impl Slot {
    async fn get(&self, connector: &Connector) -> Result<Arc<Connection>, Error> {
        let mut state = self.0.lock().await;
        match &*state {
            SlotState::Connected(connection) if !connection.client.is_closed() => {
                return Ok(connection.clone());
            }
            SlotState::Refused { error, retry_at } if Instant::now() < *retry_at => return Err(error.clone()),
            _ => {}
        }

        let error = match connector.connect(None).await.map(Arc::new) {
            Ok(connection) => {
                *state = SlotState::Connected(connection.clone());
                return Ok(connection);
            }
            Err(OpenError::Store(error)) => error,
            Err(refusal) => Error::Unavailable(refusal.to_string()),
        };
        *state = SlotState::Refused { error: error.clone(), retry_at: Instant::now() + RECONNECT_DELAY };
        Err(error)
    }

    /// Closes the connection if `operation` fails, since it may have been left in a transaction.
    async fn run<T, F>(
        &self,
        connector: &Connector,
        operation: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let too_slow = || Error::Unavailable(format!("PostgreSQL has not answered in {OPERATION_TIMEOUT:?}"));
        let connecting = tokio::time::timeout(OPERATION_TIMEOUT, self.get(connector));
        let connection = connecting.await.map_err(|_| too_slow())??;

        let timed = tokio::time::timeout(OPERATION_TIMEOUT, operation(connection.clone())).await;
        let outcome = timed.unwrap_or_else(|_| Err(too_slow()));
        if outcome.is_err() {
            connection.close();
            let mut state = self.0.lock().await;
            if matches!(&*state, SlotState::Connected(current) if Arc::ptr_eq(current, &connection)) {
                *state = SlotState::Empty;
            }
        }
        outcome
    }
}

impl Postgres {
    /// Other daemons' wake-ups go to `wakeups`.
    pub(crate) async fn connect(
        url: &DatabaseUrl,
        wakeups: broadcast::Sender<Wakeup>,
    ) -> Result<Self, OpenError> {
        let connector = Connector::new(url)?;
        let writer = match connector.connect(None).await {
            Ok(connection) => Slot(Mutex::new(SlotState::Connected(Arc::new(connection)))),
            Err(OpenError::Store(error)) => {
                tracing::warn!("{error}");
                Slot::default()
            }
            Err(refusal) => return Err(refusal),
        };

        let origin = uuid::Uuid::new_v4().simple().to_string();
        let listener = tokio::spawn(notifications::listen(connector.clone(), origin.clone(), wakeups));
        Ok(Self {
            connector,
            writer,
            readers: Default::default(),
            next_reader: AtomicUsize::new(0),
            origin,
            _listener: AbortOnDropHandle::new(listener),
        })
    }

    pub(super) async fn write<T, F>(&self, operation: impl FnOnce(Arc<Connection>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.writer.run(&self.connector, operation).await
    }

    pub(super) async fn read<T>(
        &self,
        statement: Statement<'_>,
        decode: fn(&dyn Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let reader = &self.readers[self.next_reader.fetch_add(1, Relaxed) % READERS];
        let query = |connection: Arc<Connection>| async move { connection.run_all(&[statement]).await };
        let results = reader.run(&self.connector, query).await?;
        results.iter().flatten().map(|row| decode(row)).collect()
    }
}
