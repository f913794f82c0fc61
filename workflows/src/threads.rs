//! Shares a few blocking threads among all runs.
//!
//! With a `spawn_blocking` for each turn, a burst of runs starts over a hundred threads, and the allocator keeps
//! megabytes for each. A semaphore doesn't prevent that, since tokio starts a thread whenever those that it has
//! woken have yet to get a core. So the threads here take work from a queue, and stay for as long as a burst lasts.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

const MAX_THREADS: usize = 8;
/// It is short, because a paused clock doesn't advance while a blocking task runs.
const IDLE_TIME: Duration = Duration::from_millis(2);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Threads(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_work: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Work>,
    threads: usize,
    idle_threads: usize,
}

impl Threads {
    /// A panic of the work is passed on to its caller.
    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, receiver) = oneshot::channel();
        self.add(Box::new(move || _ = sender.send(catch_unwind(AssertUnwindSafe(work)))));
        match receiver.await {
            Ok(Ok(value)) => value,
            Ok(Err(panic)) => resume_unwind(panic),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    fn add(&self, work: Work) {
        let mut queue = self.0.queue.lock();
        queue.waiting.push_back(work);
        let needs_thread = queue.waiting.len() > queue.idle_threads && queue.threads < MAX_THREADS;
        queue.threads += usize::from(needs_thread);
        drop(queue);

        self.0.has_work.notify_one();
        if needs_thread {
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || {
                while let Some(work) = shared.next_or_leave() {
                    work();
                }
            });
        }
    }
}

impl Shared {
    /// A thread leaves under the same lock as it finds the queue empty, so that no work is left without one.
    fn next_or_leave(&self) -> Option<Work> {
        let mut queue = self.queue.lock();
        queue.idle_threads += 1;
        self.has_work.wait_while_for(&mut queue, |queue| queue.waiting.is_empty(), IDLE_TIME);
        queue.idle_threads -= 1;

        let work = queue.waiting.pop_front();
        if work.is_none() {
            queue.threads -= 1;
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_burst_is_done_by_a_few_threads_that_outlive_panics() {
        let threads = Threads::default();
        for _ in 0..=MAX_THREADS {
            let panicking = threads.run(|| resume_unwind(Box::new(())));
            assert!(AssertUnwindSafe(panicking).catch_unwind().await.is_err());
        }

        let turn = |number| {
            let shared = threads.0.clone();
            threads.run(move || (number, shared.queue.lock().threads))
        };
        for (index, (number, busy)) in join_all((0..1000).map(turn)).await.into_iter().enumerate() {
            assert!(number == index && busy <= MAX_THREADS);
        }
    }
}
