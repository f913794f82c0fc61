//! How often a backlog asks the resource store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use fissile_invoke::InvokeError;
use fissile_resources::store::{Backend, Changes, Deletion, Listing, Mode};
use fissile_resources::{Error, Function, Kind, Query, Store};
use fissile_work::{Settings, Work};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::fixture::{Fixture, pass};

struct Counting {
    store: Store,
    gets: AtomicUsize,
}

#[async_trait]
impl Backend for Counting {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        self.gets.fetch_add(1, Ordering::SeqCst);
        self.store.raw().get(kind, namespace, name).await
    }

    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        self.store.raw().list(kind, query).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        self.store.raw().watch(kind, query, after).await
    }

    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.store.raw().create(kind, object, mode).await
    }

    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.store.raw().replace(kind, object, mode).await
    }

    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.store.raw().replace_status(kind, object, mode).await
    }

    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error> {
        self.store.raw().delete(kind, namespace, name, options).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_functions_calls_share_a_lookup_that_does_not_outlast_the_absence() {
    let mut fixture = Fixture::new(json!({})).await;
    let backend = Arc::new(Counting { store: fixture.work.resources().clone(), gets: AtomicUsize::new(0) });
    fixture.work = Work::new(fixture.work.store().clone(), Store::new(backend.clone()), Settings::default());
    fixture.router.script(|_| Err(InvokeError::NotFound("no route".into())));
    join_all((0..1000).map(|_| fixture.call("f", ""))).await;
    // This one keeps the lane's worker alive.
    fixture.call("f", "sleep 60").await;
    fixture.work.resources().delete::<Function>("shop", "f").await.unwrap();
    pass(1.0).await;

    backend.gets.store(0, Ordering::SeqCst);
    let _daemon = fixture.start();
    pass(0.5).await;
    assert_eq!(fixture.counts("f").await, [0, 1, 1000, 0]);
    assert_eq!(backend.gets.load(Ordering::SeqCst), 1);

    fixture.function("f", json!({})).await;
    fixture.call("f", "").await;
    pass(0.05).await;
    assert_eq!(fixture.counts("f").await, [1, 1, 1000, 0]);
}
