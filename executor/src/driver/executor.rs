//! The handle through which the daemon starts, uses and stops the executor.

use std::sync::Arc;
use std::time::Duration;

use fissile_feed_log::FeedLog;
use fissile_protocol::feed::Subscription;
use fissile_resources::Store;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::event_loop::{EventLoop, ExecutorRequest, ShutdownRequest};
use crate::{Backend, Link, Status};

/// A handle to the running executor. It stops when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Executor {
    requests: mpsc::UnboundedSender<ExecutorRequest>,
}

impl Executor {
    /// Reads the store, adopts what the backend finds, and runs from then on. It publishes functions and
    /// endpoints to `feed`, and closes that when it stops. The receiver gets every change of status; read it
    /// promptly, or drop it.
    pub async fn start(
        store: &Store,
        backend: Arc<dyn Backend>,
        feed: FeedLog,
    ) -> (Self, mpsc::UnboundedReceiver<Status>) {
        let (request_sender, request_receiver) = mpsc::unbounded_channel();
        let (status_sender, status_receiver) = mpsc::unbounded_channel();
        let event_loop = EventLoop::open(store, backend, feed, request_receiver, status_sender).await;
        tokio::spawn(event_loop.run());
        (Self { requests: request_sender }, status_receiver)
    }

    /// Connects a router, and ends any earlier link of the same name. `None` once stopped.
    pub async fn connect_router(&self, router: &str, subscription: Subscription) -> Option<Link> {
        let (reply, link) = oneshot::channel();
        self.requests
            .send(ExecutorRequest::ConnectRouter { router: router.into(), subscription, reply })
            .ok()?;
        link.await.ok()
    }

    /// Ends when the executor has stopped, whether by [`shutdown`](Self::shutdown) or by a panic.
    /// Like a handle, the future keeps it running.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let requests = self.requests.clone();
        async move { requests.closed().await }
    }

    /// Stops the executor and closes the backend. If hosts end with the daemon, the requests that
    /// are running in them first get up to `grace` to finish.
    pub async fn shutdown(&self, grace: Duration) {
        let (done, has_stopped) = oneshot::channel();
        let request = ShutdownRequest { deadline: Instant::now() + grace, done };
        // Either step fails if the executor has stopped already.
        _ = self.requests.send(ExecutorRequest::Shutdown(request));
        _ = has_stopped.await;
    }
}
