//! Looks up the objects of one kind without asking the resource store each time.

use std::{collections::HashMap, sync::Arc};

use fissile_resources::{Error, Event, Resource, Store};
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// The objects by namespace, and then by name.
type Objects<T> = HashMap<String, HashMap<String, Arc<T>>>;

/// The objects of one kind, kept up to date from the kind's shared cache for as long as this exists.
pub struct Mirror<T> {
    store: Store,
    /// `None` until the first listing.
    objects: watch::Receiver<Option<Objects<T>>>,
    _follower: AbortOnDropHandle<()>,
}

impl<T: Resource> Mirror<T> {
    /// Starts to follow the store.
    pub fn follow(store: &Store) -> Self {
        let (sender, objects) = watch::channel(None);
        let mut events = store.subscribe::<T>();
        let follower = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                sender.send_modify(|objects| apply(objects.get_or_insert_default(), event));
            }
        });
        Self { store: store.clone(), objects, _follower: AbortOnDropHandle::new(follower) }
    }

    /// Returns once the objects have been listed. Until then, all seem absent.
    pub async fn loaded(&self) {
        _ = self.objects.clone().wait_for(Option::is_some).await;
    }

    /// The object, as last heard of.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.objects.borrow().as_ref()?.get(namespace)?.get(name).cloned()
    }

    /// As [`get`](Self::get), but the store is asked before the object counts as absent. A router may
    /// hear of a new object before this daemon does.
    pub async fn find(&self, namespace: &str, name: &str) -> Result<Option<Arc<T>>, Error> {
        match self.get(namespace, name) {
            Some(object) => Ok(Some(object)),
            None => Ok(self.store.find(namespace, name).await?.map(Arc::new)),
        }
    }

    /// The objects of a namespace that pass a test, in no order.
    pub fn filter(&self, namespace: &str, mut is_wanted: impl FnMut(&T) -> bool) -> Vec<Arc<T>> {
        let objects = self.objects.borrow();
        let by_name = objects.as_ref().and_then(|objects| objects.get(namespace));
        by_name.into_iter().flat_map(HashMap::values).filter(|object| is_wanted(object)).cloned().collect()
    }
}

fn apply<T: Resource>(objects: &mut Objects<T>, event: Event<Arc<T>>) {
    match event {
        Event::Listed(listed) => {
            objects.clear();
            for object in listed {
                apply(objects, Event::Applied(object));
            }
        }
        Event::Applied(object) => {
            let by_name = objects.entry(object.namespace().to_owned()).or_default();
            by_name.insert(object.name().to_owned(), object);
        }
        Event::Deleted(object) => {
            let Some(by_name) = objects.get_mut(object.namespace()) else { return };
            by_name.remove(object.name());
            if by_name.is_empty() {
                objects.remove(object.namespace());
            }
        }
    }
}
