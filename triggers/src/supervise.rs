//! One task for each object of a kind.

use std::{collections::HashMap, time::Duration};

use fissile_resources::{Event, Query, Resource, Store};
use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long calls in flight have to finish once everything is told to stop.
const GRACE: Duration = Duration::from_secs(5);

struct Running {
    uid: String,
    generation: i64,
    _stop: DropGuard,
}

/// Runs `work` for every object of a kind until `stop` is cancelled.
///
/// When an object's spec changes or it is deleted, the token of its task is cancelled. The task
/// may then finish what it has begun, beside the task for the new spec.
pub async fn supervise<T, F>(
    store: &Store,
    stop: &CancellationToken,
    work: impl Fn(T, CancellationToken) -> F,
) where
    T: Resource,
    F: Future<Output = ()> + Send + 'static,
{
    let key = |object: &T| (object.namespace().to_owned(), object.name().to_owned());
    let mut events = store.watch::<T>(Query::all());
    let (mut running, mut tasks) = (HashMap::new(), JoinSet::new());
    loop {
        let event = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = tasks.join_next() => {
                if let Err(error) = ended {
                    tracing::error!("the task of a {} ended: {error}", T::KIND);
                }
                continue;
            }
            Some(event) = events.next() => event,
        };
        let mut keep_or_start = |old: Option<Running>, object: T| {
            let (uid, generation) = (object.uid().to_owned(), object.generation());
            old.filter(|old| old.uid == uid && old.generation == generation).unwrap_or_else(|| {
                let stop = stop.child_token();
                tasks.spawn(work(object, stop.clone()));
                Running { uid, generation, _stop: stop.drop_guard() }
            })
        };
        match event {
            Event::Listed(objects) => {
                let mut old = std::mem::take(&mut running);
                for object in objects {
                    running.insert(key(&object), keep_or_start(old.remove(&key(&object)), object));
                }
            }
            Event::Applied(object) => {
                let old = running.remove(&key(&object));
                running.insert(key(&object), keep_or_start(old, object));
            }
            Event::Deleted(object) => drop(running.remove(&key(&object))),
        }
    }
    _ = tokio::time::timeout(GRACE, async { while tasks.join_next().await.is_some() {} }).await;
}
