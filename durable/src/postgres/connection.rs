//! One connection to PostgreSQL, with its prepared statements.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{collections::HashMap, future::poll_fn, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, Notification, Row, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::schema::{self, MIGRATIONS, classify};
use super::statement::{Statement, failed};
use super::tls;
use super::url::DatabaseUrl;
use crate::error::{Error, OpenError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// - Every query is written for one index. Tables go from empty to large and back too fast for their
///   statistics, so the planner is given no other choice, and plans each statement once.
/// - A daemon that freezes in a transaction is cut off, so that its locks don't stop the others.
/// - What is loaded after the locks must include every earlier commit, which needs `read committed`.
/// - A commit must wait for the disk, even if the server's default is not to.
const SESSION_SETTINGS: &str = "
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET enable_sort = off;
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET idle_in_transaction_session_timeout = '5s';
    SET statement_timeout = '30s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Makes connections to one database.
#[derive(Clone)]
pub(super) struct Connector {
    url: DatabaseUrl,
    tls: MakeRustlsConnect,
    /// A schema that vanishes is not made again. That would serve empty state, and spoil a restore.
    may_be_empty: Arc<AtomicBool>,
}

pub(super) struct Connection {
    pub(super) client: Client,
    prepared: Mutex<HashMap<&'static str, tokio_postgres::Statement>>,
    /// Dropping the connection closes its socket at once, which rolls back any open transaction.
    driver: AbortOnDropHandle<()>,
}

impl Connector {
    pub(super) fn new(url: &DatabaseUrl) -> Result<Self, OpenError> {
        let tls = tls::connector(url).map_err(|error| OpenError::Database(error.to_string()))?;
        Ok(Self { url: url.clone(), tls, may_be_empty: Arc::new(url.may_be_empty.into()) })
    }

    /// Returns once the schema is up to date. What the connection listens to goes to `notifications`.
    pub(super) async fn connect(
        &self,
        notifications: Option<mpsc::UnboundedSender<Notification>>,
    ) -> Result<Connection, OpenError> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.url.config.connect(self.tls.clone()));
        let Ok(connected) = connecting.await else {
            return Err(
                Error::Unavailable(format!("PostgreSQL has not answered in {CONNECT_TIMEOUT:?}")).into()
            );
        };
        let (client, mut socket) = connected.map_err(classify)?;

        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message
                    && let Some(notifications) = &notifications
                {
                    _ = notifications.send(notification);
                }
            }
        });
        let connection =
            Connection { client, prepared: Mutex::default(), driver: AbortOnDropHandle::new(driver) };

        connection.client.batch_execute(SESSION_SETTINGS).await.map_err(classify)?;
        schema::migrate(&connection.client, MIGRATIONS, self.may_be_empty.load(Relaxed)).await?;
        self.may_be_empty.store(false, Relaxed);
        if let Some(owner) = &self.url.owner {
            schema::check_owner(&connection.client, owner).await?;
        }
        Ok(connection)
    }
}

impl Connection {
    /// Fails all that is under way on it.
    pub(super) fn close(&self) {
        self.driver.abort();
    }

    /// Sends the statements together, and returns the rows of each. They run in order.
    pub(super) async fn run_all(&self, statements: &[Statement<'_>]) -> Result<Vec<Vec<Row>>, Error> {
        let mut prepared = Vec::with_capacity(statements.len());
        for statement in statements {
            prepared.push(self.prepare(statement.sql).await?);
        }

        // A prepared query is sent when its future is first polled, and the futures are first polled in
        // order. One that can't be sent fails in that poll, so no later statement is sent, nor a COMMIT.
        let queries = statements.iter().zip(&prepared).map(|(statement, prepared)| async move {
            let parameters: Vec<&(dyn ToSql + Sync)> =
                statement.parameters.iter().map(|parameter| &**parameter as &(dyn ToSql + Sync)).collect();
            self.client.query(prepared, &parameters).await
        });
        try_join_all(queries.collect::<Vec<_>>()).await.map_err(failed)
    }

    async fn prepare(&self, sql: &'static str) -> Result<tokio_postgres::Statement, Error> {
        if let Some(statement) = self.prepared.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await.map_err(failed)?;
        self.prepared.lock().insert(sql, statement.clone());
        Ok(statement)
    }
}
