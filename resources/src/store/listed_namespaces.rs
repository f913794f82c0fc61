//! A store for a client that has rights only in some namespaces, and so may not list or watch across them.
//!
//! Each namespace's watch has its own position. The `resourceVersion` of a list is a JSON object of them all,
//! and a watch gives that object in a bookmark before it ends.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::backend::{Backend, Change, Changes, Deletion, Listing, Mode};
use crate::{Error, Kind, Query, resource::meta_text};

const PARALLEL_REQUESTS: usize = 16;

/// By namespace. One that could not be listed has none.
type Positions = BTreeMap<String, String>;

pub(super) struct ListedNamespaces {
    inner: Arc<dyn Backend>,
    namespaces: Arc<[String]>,
}

impl ListedNamespaces {
    pub(super) fn new(inner: Arc<dyn Backend>, namespaces: Arc<[String]>) -> Self {
        Self { inner, namespaces }
    }

    /// `None` if we may not read the namespace. Our rights there go with it when it is deleted, and that must
    /// not stop the others.
    async fn list_in(&self, kind: Kind, query: &Query, namespace: &str) -> Result<Option<Listing>, Error> {
        match self.inner.list(kind, &narrowed(query, namespace)).await {
            Err(error) if is_forbidden(&error) => Ok(None),
            listed => listed.map(Some),
        }
    }

    /// Each of the namespace's changes with its name, and then `None`. [`Error::Expired`] calls for a new list
    /// once our rights there have come or gone.
    async fn watch_in(
        &self,
        kind: Kind,
        query: &Query,
        namespace: String,
        positions: &Positions,
    ) -> Result<stream::BoxStream<'static, (String, Option<Result<Change, Error>>)>, Error> {
        let Some(position) = positions.get(&namespace) else {
            let is_readable_now = self.list_in(kind, query, &namespace).await?.is_some();
            return if is_readable_now { Err(Error::Expired) } else { Ok(stream::empty().boxed()) };
        };
        let changes = match self.inner.watch(kind, &narrowed(query, &namespace), position).await {
            Err(error) if is_forbidden(&error) => return Err(Error::Expired),
            changes => changes?,
        };
        Ok(changes.map(Some).chain(stream::iter([None])).map(move |item| (namespace.clone(), item)).boxed())
    }
}

#[async_trait]
impl Backend for ListedNamespaces {
    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        if !is_across_namespaces(kind, query) {
            return self.inner.list(kind, query).await;
        }
        let list = |namespace: String| async { (self.list_in(kind, query, &namespace).await, namespace) };
        let mut listings = stream::iter(self.namespaces.to_vec()).map(list).buffered(PARALLEL_REQUESTS);

        let mut items = Vec::new();
        let mut positions = Positions::new();
        while let Some((listed, namespace)) = listings.next().await {
            let Some(listing) = listed? else {
                tracing::warn!(namespace, "the daemon may not list {}", kind.plural);
                continue;
            };
            items.extend(listing.items);
            positions.insert(namespace, listing.resource_version);
        }
        Ok(Listing { items, resource_version: json!(positions).to_string() })
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        if !is_across_namespaces(kind, query) {
            return self.inner.watch(kind, query, after).await;
        }
        let mut positions: Positions = serde_json::from_str(after).map_err(|_| Error::Expired)?;
        let watch = |namespace| self.watch_in(kind, query, namespace, &positions);
        let watches = stream::iter(self.namespaces.to_vec()).map(watch).buffered(PARALLEL_REQUESTS);
        let watches: Vec<_> = watches.try_collect().await?;

        // The first watch to end or to fail ends them all, since the stream stops at the first `None`.
        let items = stream::select_all(watches).flat_map(move |(namespace, item)| match item {
            Some(Ok(change)) => {
                positions.insert(namespace, meta_text(change.object(), "resourceVersion").to_owned());
                stream::iter(vec![Some(Ok(change))])
            }
            end_or_error => {
                let bookmark = json!({"metadata": {"resourceVersion": json!(positions).to_string()}});
                stream::iter(vec![Some(Ok(Change::Bookmark(bookmark))), end_or_error, None])
            }
        });
        Ok(items.scan((), |(), item| std::future::ready(item)).boxed())
    }

    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        self.inner.get(kind, namespace, name).await
    }

    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.inner.create(kind, object, mode).await
    }

    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.inner.replace(kind, object, mode).await
    }

    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.inner.replace_status(kind, object, mode).await
    }

    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error> {
        self.inner.delete(kind, namespace, name, options).await
    }

    async fn identity(&self) -> Result<String, Error> {
        self.inner.identity().await
    }
}

fn is_across_namespaces(kind: Kind, query: &Query) -> bool {
    kind.is_namespaced() && query.namespace.is_none()
}

fn narrowed(query: &Query, namespace: &str) -> Query {
    Query { namespace: Some(namespace.to_owned()), ..query.clone() }
}

fn is_forbidden(error: &Error) -> bool {
    matches!(error, Error::Refused { status: 403, .. })
}
