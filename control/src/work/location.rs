//! Opens the durable store where the platform's work is, and moves it to a database.
//!
//! A platform that has used a database notes that in its home. A URL that is forgotten or mistyped is
//! then refused, where the platform would otherwise start with none of its work.

use std::{fs, io, path::Path};

use fissile_durable::{Clock, CollectionKind, DatabaseUrl, Store};

use crate::error::Error;
use crate::home::Home;

/// The value of `--adopt-database` that allows an empty database.
const EMPTY: &str = "empty";

pub(super) fn open_file(home: &Home) -> Result<Store, Error> {
    if let Some(location) = home.noted_database()? {
        return Err(Error::WorkIsInDatabase { location, note: home.database_note() });
    }
    Ok(Store::open(&home.durable_store(), Clock::system())?)
}

pub(super) async fn open_database(
    home: &Home,
    url: &str,
    predecessor: Option<&str>,
    resources: &fissile_resources::Store,
) -> Result<Store, Error> {
    let mut url = parse(url)?;
    let file = home.durable_store();
    if fissile_durable::holds_data(&file).await? {
        return Err(Error::UnmovedWork(file));
    }
    if home.noted_database()?.is_some() && predecessor != Some(EMPTY) {
        url = url.in_use();
    }
    let platform = resources.raw().identity().await.map_err(Error::Identity)?;
    let url = url.owned_by(&platform, predecessor);
    let store = Store::connect(&url, Clock::system()).await?;

    // The note waits for the first answer, since until then the URL may be a mistake.
    let home = home.clone();
    let probe = store.clone();
    tokio::spawn(async move {
        let mut wakeups = probe.subscribe();
        while probe.namespace_bytes(CollectionKind::Queue, "default").await.is_err() {
            wakeups.next().await;
        }
        if let Err(error) = home.note_database(&url.location()) {
            tracing::warn!("{error}");
        }
    });
    Ok(store)
}

/// Moves the durable work of a platform that is stopped into an empty PostgreSQL database, and returns a
/// sentence that says what was moved. It may be run again.
pub async fn move_durable_work(home: &Home, url: &str) -> Result<String, Error> {
    let url = parse(url)?;
    let file = home.durable_store();
    if !fissile_durable::holds_data(&file).await? {
        return Ok(match home.noted_database()? {
            Some(location) => format!("Nothing was moved, because the work is in PostgreSQL at {location}"),
            None => format!("Nothing was moved, because {} has no work", home.path().display()),
        });
    }

    // In this order, a move that is cut short leaves the platform refusing to start until it is run again.
    let copied = fissile_durable::copy_to_postgres(&file, &url).await?;
    home.note_database(&url.location())?;
    let kept = file.with_file_name("imported.sqlite");
    set_aside(&file, &kept).map_err(|error| Error::File(file, error))?;
    Ok(format!(
        "Moved to the database at {}: calls {}, events {}, keys {}. From now on, give the platform its URL. \
         The old file is now {}, which you may delete",
        url.location(),
        copied.jobs,
        copied.events,
        copied.keys,
        kept.display(),
    ))
}

/// The store has been closed, so its other files have no data.
fn set_aside(file: &Path, kept: &Path) -> io::Result<()> {
    fs::rename(file, kept)?;
    for extension in ["sqlite-wal", "sqlite-shm"] {
        fs::remove_file(file.with_extension(extension))?;
    }
    Ok(())
}

fn parse(url: &str) -> Result<DatabaseUrl, Error> {
    url.parse().map_err(Error::DatabaseUrl)
}
