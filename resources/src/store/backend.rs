//! The interface that both stores implement.

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use serde_json::Value;

use crate::{Error, Kind, Query};

/// A store of JSON objects, with the Kubernetes API's rules.
///
/// Writes take the namespace and name from the object's metadata, and return what was stored.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Reads one object.
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error>;

    /// Reads all the objects that match, as of one moment.
    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error>;

    /// Like [`list`](Self::list), with each object as JSON text. That takes a tenth of the memory, which counts
    /// when all objects of a kind are read.
    async fn list_as_text(&self, kind: Kind, query: &Query) -> Result<Listing<ObjectText>, Error> {
        let Listing { items, resource_version } = self.list(kind, query).await?;
        Ok(Listing { items: items.into_iter().map(ObjectText::from).collect(), resource_version })
    }

    /// Follows the changes after a `resourceVersion`. The stream may end at any time; resume from
    /// the last object's version. [`Error::Expired`], at once or as an item, calls for a new list.
    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error>;

    /// Adds an object. Its status is discarded.
    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error>;

    /// Replaces all but the status, if `resourceVersion` is current. Core kinds may leave that out.
    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error>;

    /// Replaces only the status, if `resourceVersion` is current.
    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error>;

    /// Removes an object.
    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error>;

    /// Names this store for as long as it keeps its packages. One that is emptied or made anew gets
    /// another name, and one that is restored from a copy of its file has the name that it had.
    async fn identity(&self) -> Result<String, Error> {
        Err(Error::Unavailable("this store has no identity".into()))
    }

    /// Tries to recover from an earlier error, and returns it if it lasts. It costs nothing otherwise.
    async fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// Whether a write takes effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// It does.
    #[default]
    Commit,
    /// It is only checked and answered.
    DryRun,
}

/// Conditions on a deletion. One that doesn't hold gives [`Error::Conflict`].
#[derive(Clone, Debug, Default)]
pub struct Deletion {
    /// The `uid` that the object must have.
    pub uid: Option<String>,
    /// The `resourceVersion` that the object must have.
    pub resource_version: Option<String>,
    /// Whether to go through with it.
    pub mode: Mode,
}

/// A complete list.
#[derive(Clone, Debug, Default)]
pub struct Listing<T = Value> {
    /// The objects.
    pub items: Vec<T>,
    /// Where a watch continues from.
    pub resource_version: String,
}

/// An object as JSON text.
#[derive(Clone, Debug)]
pub struct ObjectText(Box<str>);

impl From<Value> for ObjectText {
    fn from(object: Value) -> Self {
        Self(object.to_string().into())
    }
}

impl From<ObjectText> for Value {
    fn from(text: ObjectText) -> Self {
        // Only an object that is nested too deeply fails here. As `null`, it is one that doesn't have its shape.
        serde_json::from_str(&text.0).unwrap_or_default()
    }
}

/// One step of a watch, in the Kubernetes API's own form.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum Change {
    /// The object is new, or has come to match the query.
    Added(Value),
    /// The object has changed.
    Modified(Value),
    /// The object is gone, or no longer matches the query.
    Deleted(Value),
    /// Nothing has changed. The object holds only a newer `resourceVersion`.
    Bookmark(Value),
}

impl Change {
    /// The object.
    pub fn object(&self) -> &Value {
        let (Self::Added(object) | Self::Modified(object) | Self::Deleted(object) | Self::Bookmark(object)) =
            self;
        object
    }

    pub(super) fn object_mut(&mut self) -> &mut Value {
        let (Self::Added(object) | Self::Modified(object) | Self::Deleted(object) | Self::Bookmark(object)) =
            self;
        object
    }
}

/// The changes that a watch reports.
pub type Changes = BoxStream<'static, Result<Change, Error>>;
