//! Opens and migrates the SQLite file, and lends its connections.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, config::DbConfig};
use tokio::sync::Semaphore;

use super::query::{self, failed};
use crate::error::{Error, OpenError};
use crate::format::pending_migrations;

const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];
const MAX_READERS: usize = 4;
const CACHED_STATEMENTS: usize = 64;
/// New work leaves a twentieth of the disk free, and at most this much.
const MAX_RESERVE_BYTES: u64 = 256 << 20;

/// `auto_vacuum` takes effect only before the first table is made. `fullfsync` is for macOS, whose
/// ordinary sync leaves data in the drive's cache.
const WRITER_SETTINGS: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA cache_size = -8192;
    PRAGMA temp_store = MEMORY;";

pub(crate) struct Embedded(Arc<Database>);

/// The fields are dropped in this order, so the lock is released after the last connection has closed.
pub(super) struct Database {
    idle_readers: Mutex<Vec<Connection>>,
    reader_permits: Arc<Semaphore>,
    writer: Mutex<Connection>,
    /// `None` for a database in memory, which has only the writer's connection.
    file: Option<LockedFile>,
}

struct LockedFile {
    path: PathBuf,
    inode: u64,
    /// A file beside the database. To close a descriptor of the database itself would drop SQLite's locks.
    lock: File,
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread has just forked shares the file.
        _ = self.lock.unlock();
    }
}

impl Embedded {
    pub(crate) fn open(path: &Path) -> Result<Self, OpenError> {
        let unusable = |cause: &dyn ToString| OpenError::File(path.to_owned(), cause.to_string());
        let lock = open_private(&path.with_added_extension("lock")).map_err(|error| unusable(&error))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(OpenError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => return Err(unusable(&error)),
        }
        // SQLite gives its other files the permissions of this one.
        let metadata =
            open_private(path).and_then(|file| file.metadata()).map_err(|error| unusable(&error))?;
        let file = LockedFile { path: path.to_owned(), inode: metadata.ino(), lock };

        let connection = Connection::open(path).map_err(|error| unusable(&error))?;
        Self::prepare(connection, Some(file)).map_err(|error| match error {
            OpenError::Store(Error::Unavailable(cause)) => unusable(&cause),
            other => other,
        })
    }

    pub(crate) fn in_memory() -> Result<Self, OpenError> {
        Self::prepare(Connection::open_in_memory().map_err(failed)?, None)
    }

    fn prepare(mut writer: Connection, file: Option<LockedFile>) -> Result<Self, OpenError> {
        writer.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        writer.execute_batch(WRITER_SETTINGS).map_err(failed)?;
        // SQLite would delete its log on closing. A backup of a stopped store would then have none, and if
        // it were restored after a crash, the crashed run's log would be applied to it and ruin it.
        writer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed)?;
        migrate(&mut writer, MIGRATIONS)?;

        Ok(Self(Arc::new(Database {
            idle_readers: Mutex::default(),
            reader_permits: Arc::new(Semaphore::new(MAX_READERS)),
            writer: Mutex::new(writer),
            file,
        })))
    }

    /// Ends every lease, since no other process can be working on a job, and draws a new id.
    pub(crate) fn begin_work(&self) {
        let sql = "
            UPDATE store SET id = lower(hex(randomblob(16)));
            UPDATE collections SET running_from = 0 WHERE running > 0;
            UPDATE jobs SET due_at = 0 WHERE state = 2";
        // On a full disk the store still opens, and the leases run out in their own time.
        if let Err(error) = self.0.writer.lock().execute_batch(sql) {
            tracing::warn!("the durable store has opened, but can't be written to: {error}");
        }
    }

    /// Two files have the same id only if they have the same content.
    pub(crate) fn id(&self) -> Result<String, Error> {
        let id =
            query::one(&self.0.writer.lock(), "SELECT id FROM store", [], |row| Ok(row.text(0)?.to_owned()));
        id?.ok_or_else(|| failed("the store has no id"))
    }

    /// Runs a job on the one connection that writes, off the async threads.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Database, &Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let database = self.0.clone();
        tokio::task::spawn_blocking(move || job(&database, &database.writer.lock())).await.map_err(failed)?
    }

    /// Runs a job on a connection that only reads, off the async threads.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let database = self.0.clone();
        let permit = database.reader_permits.clone().acquire_owned().await.map_err(failed)?;
        let read = move || {
            let _permit = permit;
            let Some(file) = &database.file else { return job(&database.writer.lock()) };
            let idle_reader = database.idle_readers.lock().pop();
            let reader = match idle_reader {
                Some(reader) => reader,
                None => Connection::open_with_flags(&file.path, OpenFlags::SQLITE_OPEN_READ_ONLY)
                    .map_err(failed)?,
            };
            let outcome = job(&reader);
            database.idle_readers.lock().push(reader);
            outcome
        };
        tokio::task::spawn_blocking(read).await.map_err(failed)?
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // This leaves all the data in the main file, and the log empty.
        _ = self.writer.get_mut().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }
}

impl Database {
    /// How much new work may write, given that the file has `reusable_bytes` of free pages.
    ///
    /// It fails if the file has been deleted or replaced. SQLite would go on writing to the old one, and
    /// we would acknowledge work that the next start can't find.
    pub(super) fn free_bytes(&self, reusable_bytes: u64) -> Result<Option<u64>, Error> {
        let Some(file) = &self.file else { return Ok(None) };
        if !file.path.metadata().is_ok_and(|metadata| metadata.ino() == file.inode) {
            let path = file.path.display();
            return Err(failed(format!("{path} has been deleted or replaced; restart the platform")));
        }

        let disk = rustix::fs::fstatvfs(&file.lock).map_err(failed)?;
        // Some network file systems report no size.
        if disk.f_blocks == 0 {
            return Ok(None);
        }
        let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 20).min(MAX_RESERVE_BYTES);
        let available = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_add(reusable_bytes);
        Ok(Some(available.saturating_sub(reserve)))
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// Runs the missing migrations as one transaction.
fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<(), OpenError> {
    let found = query::one(connection, "PRAGMA user_version", [], |row| row.count(0))?.unwrap_or_default();
    let pending = pending_migrations(migrations, found as usize)?;
    if pending.is_empty() {
        return Ok(());
    }

    let transaction = connection.transaction().map_err(failed)?;
    for migration in pending {
        transaction.execute_batch(migration).map_err(failed)?;
    }
    transaction.pragma_update(None, "user_version", migrations.len() as i64).map_err(failed)?;
    Ok(transaction.commit().map_err(failed)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_run_once_and_all_or_not_at_all() {
        let mut connection = Connection::open_in_memory().unwrap();
        let first = MIGRATIONS[0];
        let second = "ALTER TABLE store ADD COLUMN note TEXT DEFAULT 'new'";
        migrate(&mut connection, &[first]).unwrap();

        assert!(migrate(&mut connection, &[first, second, "not SQL"]).is_err());
        migrate(&mut connection, &[first, second]).unwrap();
        migrate(&mut connection, &[first, second]).unwrap();
        let notes = query::all(&connection, "SELECT note FROM store", [], |row| Ok(row.text(0)?.to_owned()));
        assert_eq!(notes.unwrap(), ["new"]);

        let refusal = migrate(&mut connection, &[first]);
        assert!(matches!(refusal, Err(OpenError::NewerFormat { found: 2, known: 1 })));
    }
}
