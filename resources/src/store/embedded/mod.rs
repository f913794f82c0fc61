//! The store of the local platform: one redb file.
//!
//! `tables` is the format, and `database` opens the file and recovers from errors. `rules` says what a
//! write does to an object, and `history` keeps the recent writes for watches.

mod database;
mod history;
mod open_error;
mod rules;
mod tables;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use redb::{ReadableDatabase, ReadableTable};
use serde_json::Value;

pub use self::open_error::OpenError;
use self::{
    database::Database,
    history::{History, Write},
    tables::{FORMAT, OBJECTS, ObjectKey},
};
use super::backend::{Backend, Change, Changes, Deletion, Listing, Mode, ObjectText};
use crate::{Error, Faults, Kind, Query, Selector, resource::meta_text};

/// The same as etcd's, so that what fits here fits in a cluster.
const MAX_OBJECT_BYTES: usize = 1536 << 10;
/// Leaves room for a list around the object within the 128 levels that serde_json reads.
const MAX_DEPTH: usize = 64;

pub(super) struct Embedded(Arc<BlockingStore>);

/// The part that does I/O, and so runs on blocking threads.
struct BlockingStore {
    database: Database,
    history: History,
    /// Held from a write's start until it is in the history, so that the two have one order.
    writing: Mutex<()>,
}

impl Embedded {
    pub(super) fn open(path: &Path) -> Result<Self, OpenError> {
        let (database, header) = Database::open(path, tables::prepare)?;
        if header.format != FORMAT {
            return Err(OpenError::NewerFormat(path.to_owned(), header.format));
        }
        Ok(Self::new(database, header.revision))
    }

    pub(super) fn in_memory() -> Self {
        let database = Database::in_memory();
        let header = database.write(tables::prepare).expect("a database in memory does no I/O");
        Self::new(database, header.revision)
    }

    fn new(database: Database, revision: u64) -> Self {
        Self(Arc::new(BlockingStore {
            database,
            history: History::starting_after(revision),
            writing: Mutex::new(()),
        }))
    }

    /// Runs `job` off the async threads. It runs to its end even if the caller goes away.
    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&BlockingStore) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.0.clone();
        tokio::task::spawn_blocking(move || job(&store)).await.map_err(unavailable)?
    }

    async fn put(&self, kind: Kind, object: Value, mode: Mode, rule: WriteRule) -> Result<Value, Error> {
        let object = rules::normalize(kind, object)?;
        let namespace = meta_text(&object, "namespace").to_owned();
        let name = meta_text(&object, "name").to_owned();
        if !within_depth(&object, MAX_DEPTH) {
            return Err(
                Faults::one(".", format!("is nested more than {MAX_DEPTH} levels deep")).of(kind, &name)
            );
        }
        self.run(move |store| store.write(kind, &namespace, &name, mode, |old| rule(kind, old, object))).await
    }
}

/// What a write makes of the stored object, if any, and the client's object.
type WriteRule = fn(Kind, Option<&Value>, Value) -> Result<Value, Error>;

impl BlockingStore {
    fn revision(&self) -> Result<u64, Error> {
        self.database.read(|redb| tables::revision(&redb.begin_read()?))
    }

    /// The store's revision, and the text of one object.
    fn read(&self, key: ObjectKey) -> Result<(u64, Option<Vec<u8>>), Error> {
        self.database.read(|redb| {
            let transaction = redb.begin_read()?;
            let text = transaction.open_table(OBJECTS)?.get(key)?.map(|stored| stored.value().to_vec());
            Ok((tables::revision(&transaction)?, text))
        })
    }

    fn scan<T: From<Value>>(&self, kind: Kind, query: &Query) -> Result<Listing<T>, Error> {
        let selector = Selector::new(query)?;
        let namespace = query.namespace.as_deref();
        // The outer error is redb's, and the inner one an object's.
        self.database.read(|redb| {
            let transaction = redb.begin_read()?;
            let mut items = Vec::new();
            for row in transaction.open_table(OBJECTS)?.range((kind.plural, namespace.unwrap_or(""), "")..)? {
                let (key, text) = row?;
                let (plural, found_in, _) = key.value();
                if plural != kind.plural || namespace.is_some_and(|wanted| wanted != found_in) {
                    break;
                }
                match self.parse(key.value(), text.value()) {
                    Ok(mut object) if selector.matches(&object) => {
                        if query.metadata_only {
                            keep_only_metadata(&mut object);
                        }
                        items.push(object.into());
                    }
                    Ok(_) => {}
                    // A list that left the object out would pass it off as deleted.
                    Err(damage) => return Ok(Err(damage)),
                }
            }
            Ok(Ok(Listing { items, resource_version: tables::revision(&transaction)?.to_string() }))
        })?
    }

    /// Only JSON is ever written, so anything else is damage.
    fn parse(&self, (plural, namespace, name): ObjectKey, text: &[u8]) -> Result<Value, Error> {
        serde_json::from_slice(text)
            .map_err(|error| self.database.record_damage(format!("{plural} {namespace}/{name}: {error}")))
    }

    /// A commit that failed may have reached the disk all the same, and watches must then list again.
    /// Call it with `writing` held.
    fn align_history(&self, revision: u64) -> Result<(), Error> {
        let recorded = self.history.latest();
        if revision < recorded {
            return Err(self.database.record_damage("it has lost writes"));
        }
        if revision > recorded {
            self.history.skip_to(revision);
        }
        Ok(())
    }

    /// Stores what `change` makes of the present object. `null` deletes it.
    fn write(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        mode: Mode,
        change: impl FnOnce(Option<&Value>) -> Result<Value, Error>,
    ) -> Result<Value, Error> {
        let key = (kind.plural, namespace, name);
        let _writing = self.writing.lock();
        self.database.reopen_if_changed_externally()?;
        let (revision, before) = self.read(key)?;
        self.align_history(revision)?;

        let old = before.as_deref().map(|text| self.parse(key, text)).transpose()?;
        let mut new = change(old.as_ref())?;
        if old.as_ref() == Some(&new) {
            return Ok(new);
        }

        let is_deletion = new.is_null();
        if mode == Mode::Commit && !is_deletion {
            new["metadata"]["resourceVersion"] = (revision + 1).to_string().into();
        }
        let after = if is_deletion { None } else { Some(new.to_string().into_bytes()) };
        if after.as_ref().is_some_and(|text| text.len() > MAX_OBJECT_BYTES) {
            let message = format!("{kind} {name:?} is larger than the limit of {MAX_OBJECT_BYTES} bytes");
            return Err(Error::Refused { status: 413, message });
        }
        if mode == Mode::Commit {
            self.database.write(|redb| tables::commit(redb, key, after.as_deref(), revision + 1))?;
            self.history.push(Write { kind, before, after });
        }
        Ok(new)
    }
}

fn within_depth(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|child| within_depth(child, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|child| within_depth(child, levels - 1)),
        _ => true,
    }
}

fn keep_only_metadata(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| ["apiVersion", "kind", "metadata"].contains(&key.as_str()));
    }
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the store failed: {error}"))
}

#[async_trait]
impl Backend for Embedded {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        let namespace = stored_namespace(kind, namespace);
        let name = name.to_owned();
        self.run(move |store| {
            let key = (kind.plural, namespace.as_str(), name.as_str());
            match store.read(key)? {
                (_, Some(text)) => store.parse(key, &text),
                (_, None) => Err(Error::NotFound { kind, name }),
            }
        })
        .await
    }

    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        let query = query.clone();
        self.run(move |store| store.scan(kind, &query)).await
    }

    async fn list_as_text(&self, kind: Kind, query: &Query) -> Result<Listing<ObjectText>, Error> {
        let query = query.clone();
        self.run(move |store| store.scan(kind, &query)).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        let selector = Selector::new(query)?;
        let after =
            after.parse().map_err(|_| Error::bad_request(format!("invalid resourceVersion {after:?}")))?;
        let latest = self.run(BlockingStore::revision).await?;
        // A version from the future belongs to a store that has since been removed or restored.
        if after > latest {
            return Err(Error::Expired);
        }
        let changes = self.0.history.follow(kind, selector, after);
        if !query.metadata_only {
            return Ok(changes);
        }
        let strip = |mut change: Change| {
            keep_only_metadata(change.object_mut());
            change
        };
        Ok(changes.map_ok(strip).boxed())
    }

    async fn identity(&self) -> Result<String, Error> {
        self.run(|store| {
            let identity = store.database.read(|redb| tables::identity(&redb.begin_read()?))?;
            let identity = identity.ok_or_else(|| unavailable("it has no identity"))?;
            Ok(format!("{identity:016x}"))
        })
        .await
    }

    async fn check(&self) -> Result<(), Error> {
        self.run(|store| {
            let _writing = store.writing.lock();
            store.database.reopen_if_changed_externally()?;
            store.align_history(store.revision()?)?;
            store.database.recover()
        })
        .await
    }

    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.put(kind, object, mode, rules::create).await
    }

    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.put(kind, object, mode, rules::replace).await
    }

    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.put(kind, object, mode, rules::replace_status).await
    }

    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error> {
        let namespace = stored_namespace(kind, namespace);
        let name = name.to_owned();
        let options = options.clone();
        self.run(move |store| {
            let remove =
                |old: Option<&Value>| rules::delete(kind, &name, old, &options).map(|()| Value::Null);
            store.write(kind, &namespace, &name, options.mode, remove).map(drop)
        })
        .await
    }
}

fn stored_namespace(kind: Kind, namespace: &str) -> String {
    if kind.is_namespaced() { namespace.to_owned() } else { String::new() }
}
