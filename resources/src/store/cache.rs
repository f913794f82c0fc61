//! One shared cache for each kind, so that the daemon's controllers share one watch and one copy of each
//! object.
//!
//! A cache is a task that owns the kind's objects and a queue for each subscriber. It starts with its
//! first subscriber, and ends after its last.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::watch::Event;
use crate::Resource;

/// A subscriber that is this many events behind loses its queue, and starts again from a listing.
const MAX_BACKLOG: usize = 16_384;
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The sending end of one subscriber's queue.
type Queue<T> = mpsc::Sender<Event<Arc<T>>>;

/// The caches that are running, by the type of their objects.
#[derive(Default)]
pub(super) struct Caches {
    /// Each value is a `WeakUnboundedSender<Queue<T>>`. Only subscribers keep a cache running.
    by_type: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
}

impl Caches {
    /// A listing of all objects, and then their changes, for ever. `watch` is called only if no cache is
    /// running.
    pub(super) fn subscribe<T: Resource>(
        self: &Arc<Self>,
        watch: impl Fn() -> BoxStream<'static, Event<Arc<T>>> + Send + 'static,
    ) -> BoxStream<'static, Event<Arc<T>>> {
        let subscriber =
            Subscriber { caches: self.clone(), watch: Box::new(watch), cache: None, events: None };
        let events = stream::unfold(subscriber, |mut subscriber| async {
            let event = subscriber.next().await;
            Some((event, subscriber))
        });
        events.boxed()
    }

    fn get_or_start<T: Resource>(
        &self,
        watch: impl FnOnce() -> BoxStream<'static, Event<Arc<T>>>,
    ) -> mpsc::UnboundedSender<Queue<T>> {
        let mut by_type = self.by_type.lock();
        let running = by_type
            .get(&TypeId::of::<T>())
            .and_then(|cache| cache.downcast_ref::<mpsc::WeakUnboundedSender<Queue<T>>>())
            .and_then(mpsc::WeakUnboundedSender::upgrade);
        if let Some(cache) = running.filter(|cache| !cache.is_closed()) {
            return cache;
        }

        let (cache, new_subscribers) = mpsc::unbounded_channel();
        by_type.insert(TypeId::of::<T>(), Box::new(cache.downgrade()));
        tokio::spawn(run(watch(), new_subscribers));
        cache
    }
}

struct Subscriber<T> {
    caches: Arc<Caches>,
    watch: Box<dyn Fn() -> BoxStream<'static, Event<Arc<T>>> + Send>,
    /// Keeps the cache running. `None` until the first call.
    cache: Option<mpsc::UnboundedSender<Queue<T>>>,
    events: Option<mpsc::Receiver<Event<Arc<T>>>>,
}

impl<T: Resource> Subscriber<T> {
    async fn next(&mut self) -> Event<Arc<T>> {
        loop {
            if let Some(events) = &mut self.events
                && let Some(event) = events.recv().await
            {
                return event;
            }

            // This is the first call, or the cache has dropped a queue that was full, or its task has died.
            if self.cache.as_ref().is_some_and(mpsc::UnboundedSender::is_closed) {
                tracing::error!("restarting the cache of {}", T::KIND.plural);
                tokio::time::sleep(RESTART_DELAY).await;
            }
            let cache = self.cache.insert(self.caches.get_or_start(&self.watch));
            let (queue, events) = mpsc::channel(MAX_BACKLOG);
            // If the task has just died, the queue is dropped, and the next round starts another.
            _ = cache.send(queue);
            self.events = Some(events);
        }
    }
}

async fn run<T: Resource>(
    mut watch: BoxStream<'static, Event<Arc<T>>>,
    mut new_subscribers: mpsc::UnboundedReceiver<Queue<T>>,
) {
    let mut cache = Cache { objects: None, queues: Vec::new() };
    loop {
        tokio::select! {
            queue = new_subscribers.recv() => match queue {
                Some(queue) => cache.add_subscriber(queue),
                None => return,
            },
            event = watch.next() => match event {
                Some(event) => cache.apply(event),
                None => return,
            },
        }
    }
}

struct Cache<T> {
    /// By namespace and name. `None` until the first listing.
    objects: Option<BTreeMap<(String, String), Arc<T>>>,
    queues: Vec<Queue<T>>,
}

impl<T: Resource> Cache<T> {
    fn add_subscriber(&mut self, queue: Queue<T>) {
        if let Some(objects) = &self.objects {
            // The queue is empty, so this fails only if the subscriber has already gone.
            _ = queue.try_send(Event::Listed(objects.values().cloned().collect()));
        }
        self.queues.push(queue);
    }

    fn apply(&mut self, event: Event<Arc<T>>) {
        let key = |object: &T| (object.namespace().to_owned(), object.name().to_owned());
        let objects = self.objects.get_or_insert_default();
        match &event {
            Event::Listed(all) => *objects = all.iter().map(|object| (key(object), object.clone())).collect(),
            Event::Applied(object) => _ = objects.insert(key(object), object.clone()),
            Event::Deleted(object) => _ = objects.remove(&key(object)),
        }
        // A slow subscriber must not hold up the others, so a full queue is dropped like a closed one.
        self.queues.retain(|queue| queue.try_send(event.clone()).is_ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Function;

    /// Caches, and the sending end of each watch that they have started.
    #[derive(Clone, Default)]
    struct Fixture {
        caches: Arc<Caches>,
        watches: Arc<Mutex<Vec<mpsc::UnboundedSender<Event<Function>>>>>,
    }

    impl Fixture {
        /// A new watch lists one function, named `first`.
        fn subscribe(&self) -> BoxStream<'static, Event<Arc<Function>>> {
            let watches = self.watches.clone();
            self.caches.subscribe(move || {
                let (watch, mut events) = mpsc::unbounded_channel();
                watch.send(Event::Listed(vec![function("first")])).unwrap();
                watches.lock().push(watch);
                stream::poll_fn(move |context| events.poll_recv(context))
                    .map(|event| event.map(Arc::new))
                    .boxed()
            })
        }

        fn send(&self, event: Event<Function>) {
            let [watch] = &self.watches.lock()[..] else { panic!("there must be one watch") };
            watch.send(event).unwrap();
        }
    }

    fn function(name: &str) -> Function {
        Function::named("default", name)
    }

    fn listing(names: &[&str]) -> Option<Event<Arc<Function>>> {
        Some(Event::Listed(names.iter().map(|name| function(name).into()).collect()))
    }

    #[tokio::test(start_paused = true)]
    async fn subscribers_share_one_watch_and_one_copy() {
        let fixture = Fixture::default();
        let mut early = fixture.subscribe();
        assert_eq!(early.next().await, listing(&["first"]));
        fixture.send(Event::Deleted(function("first")));
        fixture.send(Event::Applied(function("second")));
        assert_eq!(early.next().await, Some(Event::Deleted(function("first").into())));
        let Some(Event::Applied(second)) = early.next().await else { panic!("no change") };

        let Some(Event::Listed(all)) = fixture.subscribe().next().await else { panic!("no listing") };
        assert!(matches!(&all[..], [only] if Arc::ptr_eq(only, &second)));
        assert_eq!(fixture.watches.lock().len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_subscriber_holds_up_no_other_and_catches_up_by_a_listing() {
        let fixture = Fixture::default();
        let mut slow = fixture.subscribe();
        let mut quick = fixture.subscribe();
        slow.next().await.unwrap();
        quick.next().await.unwrap();

        for name in std::iter::repeat_n("busy", MAX_BACKLOG).chain(["missed"]) {
            fixture.send(Event::Applied(function(name)));
            assert_eq!(quick.next().await, Some(Event::Applied(function(name).into())));
        }
        assert_eq!(slow.skip(MAX_BACKLOG).next().await, listing(&["busy", "first", "missed"]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_that_dies_is_restarted_and_ends_with_its_last_subscriber() {
        let fixture = Fixture::default();
        let mut subscriber = fixture.subscribe();
        assert_eq!(subscriber.next().await, listing(&["first"]));
        fixture.watches.lock().clear();
        assert_eq!(subscriber.next().await, listing(&["first"]));

        drop(subscriber);
        let watch = fixture.watches.lock().pop().unwrap();
        tokio::time::timeout(RESTART_DELAY, watch.closed()).await.unwrap();
    }
}
