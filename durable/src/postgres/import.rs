//! Takes an embedded store's rows into an empty database, as one transaction.

use super::connection::{Connection, Connector};
use super::save;
use super::statement::failed;
use super::url::DatabaseUrl;
use crate::error::{Error, OpenError};
use crate::rows::Changes;

/// Every commit writes to `collections`, so its lock keeps out any daemon that is running already.
const BEGIN: &str = "
    BEGIN;
    SET LOCAL idle_in_transaction_session_timeout = '60s';
    LOCK TABLE fissile.collections IN ACCESS EXCLUSIVE MODE";
const INSPECT: &str = "
    SELECT moved_from IS NOT DISTINCT FROM $1, EXISTS (SELECT FROM fissile.collections) FROM fissile.store";

/// Dropping it leaves the database as it was.
pub(crate) struct Import(Connection);

impl Import {
    /// Gives `None` if the store with this id has been imported already.
    pub(crate) async fn begin(url: &DatabaseUrl, source_id: &str) -> Result<Option<Self>, OpenError> {
        let connection = Connector::new(url)?.connect(None).await?;
        let client = &connection.client;
        client.batch_execute(BEGIN).await.map_err(failed)?;

        let found = client.query_one(INSPECT, &[&source_id]).await.map_err(failed)?;
        let is_imported: bool = found.try_get(0).map_err(failed)?;
        let has_data: bool = found.try_get(1).map_err(failed)?;
        if is_imported {
            return Ok(None);
        }
        if has_data {
            return Err(OpenError::TargetNotEmpty);
        }
        client.execute("UPDATE fissile.store SET moved_from = $1", &[&source_id]).await.map_err(failed)?;
        Ok(Some(Self(connection)))
    }

    pub(crate) async fn save(&self, changes: Changes) -> Result<(), Error> {
        self.0.run_all(&save::statements(&changes)).await?;
        Ok(())
    }

    pub(crate) async fn commit(self) -> Result<(), Error> {
        self.0.client.batch_execute("COMMIT").await.map_err(failed)
    }
}
