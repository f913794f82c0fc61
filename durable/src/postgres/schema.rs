//! Makes and migrates the schema `fissile`, and checks whose it is.

use tokio_postgres::Client;

use super::statement::{describe, failed};
use super::url::Owner;
use crate::error::OpenError;
use crate::format::pending_migrations;

pub(super) const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

/// The first key of each of our advisory locks, which keeps them apart from other programs'.
pub(super) const NAMESPACE_LOCK_CLASS: i32 = 0x6673_6c01;
const MIGRATION_LOCK_CLASS: i32 = 0x6673_6c02;

/// Runs the missing migrations as one transaction.
pub(super) async fn migrate(
    client: &Client,
    migrations: &[&str],
    may_be_empty: bool,
) -> Result<(), OpenError> {
    let found = stored_format(client).await?;
    if found == 0 && !may_be_empty {
        return Err(OpenError::Emptied);
    }
    if pending_migrations(migrations, found)?.is_empty() {
        return Ok(());
    }

    // Daemons that start together take turns, and all but the first find the work done.
    let begin = format!(
        "BEGIN; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock({MIGRATION_LOCK_CLASS}, 0)"
    );
    client.batch_execute(&begin).await.map_err(classify)?;
    let pending = pending_migrations(migrations, stored_format(client).await?)?;

    // `CREATE SCHEMA IF NOT EXISTS` needs the right to create one, even if it exists.
    let schema = client.query_opt("SELECT FROM pg_namespace WHERE nspname = 'fissile'", &[]).await;
    if schema.map_err(classify)?.is_none() {
        client.batch_execute("CREATE SCHEMA fissile").await.map_err(classify)?;
    }
    for migration in pending {
        client.batch_execute(migration).await.map_err(classify)?;
    }
    let finish = format!("UPDATE fissile.store SET format = {}; COMMIT", migrations.len());
    client.batch_execute(&finish).await.map_err(classify)
}

/// Records the platform in a database that has none, and refuses one that has another.
pub(super) async fn check_owner(client: &Client, owner: &Owner) -> Result<(), OpenError> {
    let claim = "UPDATE fissile.store SET platform = $1 WHERE platform IS NULL OR platform = $2";
    client.execute(claim, &[&owner.platform, &owner.predecessor]).await.map_err(classify)?;

    let row = client.query_one("SELECT platform FROM fissile.store", &[]).await.map_err(classify)?;
    let found: String = row.try_get(0).map_err(classify)?;
    if found != owner.platform {
        return Err(OpenError::OtherPlatform(found));
    }
    Ok(())
}

async fn stored_format(client: &Client) -> Result<usize, OpenError> {
    let find_table = "SELECT FROM pg_tables WHERE schemaname = 'fissile' AND tablename = 'store'";
    if client.query_opt(find_table, &[]).await.map_err(classify)?.is_none() {
        return Ok(0);
    }
    let row = client.query_one("SELECT format FROM fissile.store", &[]).await.map_err(classify)?;
    let format: i64 = row.try_get(0).map_err(classify)?;
    Ok(usize::try_from(format).unwrap_or(usize::MAX))
}

/// Tells a mistake in the settings from an outage, which may pass.
pub(super) fn classify(error: tokio_postgres::Error) -> OpenError {
    // The classes of a refused login, an unknown database, and a missing right.
    let is_refusal = |code: &str| ["28", "3D", "42"].iter().any(|class| code.starts_with(class));
    if error.code().is_some_and(|state| is_refusal(state.code())) {
        return OpenError::Database(describe(&error));
    }
    failed(error).into()
}
