//! The one task that owns the strategy. It waits for an input, takes all the others that are ready,
//! lets the strategy decide, and carries the decisions out.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use fissile_feed_log::{FeedLog, Interest, RouterId};
use fissile_protocol::feed::Subscription;
use fissile_resources::Store;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::backend_calls::BackendCalls;
use super::function_metrics::FunctionMetrics;
use super::router_links::RouterLinks;
use crate::catalog::{Catalog, Now, Update};
use crate::event::Event;
use crate::link::{LinkId, RouterReport};
use crate::strategy::{MetricEvent, Strategy};
use crate::{Backend, Link, Name, Notices, Status};

/// The most inputs of each kind that are taken between two decisions.
const MAX_INPUTS_PER_DECISION: usize = 256;
/// Memory can free up without any event, so a lack of capacity is checked again this often.
const CAPACITY_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What an [`Executor`](crate::Executor) asks of the task.
pub(super) enum ExecutorRequest {
    ConnectRouter { router: RouterId, subscription: Subscription, reply: oneshot::Sender<Link> },
    Shutdown(ShutdownRequest),
}

pub(super) struct ShutdownRequest {
    /// When to stop waiting for running requests.
    pub(super) deadline: Instant,
    /// Is sent once the backend has closed.
    pub(super) done: oneshot::Sender<()>,
}

struct Inputs {
    requests: mpsc::UnboundedReceiver<ExecutorRequest>,
    /// The backend's notices, and the results of calls to it.
    backend_events: mpsc::UnboundedReceiver<Event>,
    reports: mpsc::Receiver<RouterReport>,
    dropped_links: mpsc::UnboundedReceiver<LinkId>,
    store_updates: BoxStream<'static, Update>,
}

pub(super) struct EventLoop {
    inputs: Inputs,
    strategy: Strategy,
    catalog: Catalog,
    backend: Arc<dyn Backend>,
    backend_calls: BackendCalls,
    feed: FeedLog,
    links: RouterLinks,
    statuses: mpsc::UnboundedSender<Status>,
    metrics: FunctionMetrics,
    shutdown: Option<ShutdownRequest>,
}

impl EventLoop {
    /// Opens the backend and reads the store.
    pub(super) async fn open(
        store: &Store,
        backend: Arc<dyn Backend>,
        feed: FeedLog,
        requests: mpsc::UnboundedReceiver<ExecutorRequest>,
        statuses: mpsc::UnboundedSender<Status>,
    ) -> Self {
        let (event_sender, backend_events) = mpsc::unbounded_channel();
        let survivors = backend.open(Notices(event_sender.clone())).await;
        let (mut catalog, store_updates) = Catalog::follow(store, backend.dedicates_hosts()).await;

        // The plans go in first, since a survivor whose function has no plan is drained.
        let mut strategy =
            Strategy::new(Instant::now(), backend.max_concurrent_starts(), backend.uncontended_starts());
        for event in catalog.flush() {
            strategy.apply(Instant::now(), event);
        }
        for survivor in survivors {
            strategy.apply(Instant::now(), Event::SurvivorFound(survivor));
        }

        let (report_sender, reports) = mpsc::channel(MAX_INPUTS_PER_DECISION);
        let (dropped_link_sender, dropped_links) = mpsc::unbounded_channel();
        Self {
            inputs: Inputs { requests, backend_events, reports, dropped_links, store_updates },
            strategy,
            catalog,
            backend_calls: BackendCalls::new(backend.clone(), event_sender),
            backend,
            feed,
            links: RouterLinks::new(report_sender, dropped_link_sender),
            statuses,
            metrics: FunctionMetrics::default(),
            shutdown: None,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.decide_and_act();
            if self.has_finished_draining() {
                break;
            }
            if self.wait_for_input().await.is_break() {
                break;
            }
            self.take_ready_inputs();
        }

        self.feed.close();
        // No call may reach the backend after its `close`.
        self.backend_calls.cancel_all().await;
        self.backend.close().await;
        if let Some(shutdown) = self.shutdown {
            _ = shutdown.done.send(());
        }
    }

    /// Whether a shutdown has been requested, and the running requests have ended or had their time.
    fn has_finished_draining(&self) -> bool {
        let Some(shutdown) = &self.shutdown else { return false };
        Instant::now() >= shutdown.deadline || self.strategy.is_drained()
    }

    /// When to decide again even if no input comes.
    fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let capacity_recheck =
            self.strategy.is_waiting_for_capacity().then(|| now + CAPACITY_RECHECK_INTERVAL);
        let shutdown_deadline = self.shutdown.as_ref().map(|shutdown| shutdown.deadline);
        [self.strategy.deadline(), self.catalog.deadline(), capacity_recheck, shutdown_deadline]
            .into_iter()
            .flatten()
            .min()
    }

    /// Handles one input, or returns at the next deadline. It breaks if the executor must stop at once.
    async fn wait_for_input(&mut self) -> ControlFlow<()> {
        let now = Instant::now();
        let deadline = self.next_deadline(now);
        tokio::select! {
            request = self.inputs.requests.recv() => match request {
                Some(ExecutorRequest::ConnectRouter { router, subscription, reply }) => {
                    let link = self.connect_router(router, subscription);
                    // If the caller has gone, the link is dropped here, which reports the router as lost.
                    _ = reply.send(link);
                }
                Some(ExecutorRequest::Shutdown(request)) => return self.begin_shutdown(request),
                // Every handle has been dropped.
                None => return ControlFlow::Break(()),
            },
            Some(event) = self.inputs.backend_events.recv() => self.apply(event),
            Some(report) = self.inputs.reports.recv() => self.on_report(report),
            Some(link) = self.inputs.dropped_links.recv() => self.on_link_dropped(&link),
            Some(update) = self.inputs.store_updates.next() => self.catalog.apply(update),
            () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
        }
        ControlFlow::Continue(())
    }

    /// Takes whatever else is waiting, so that a burst of inputs leads to one decision and one batch.
    fn take_ready_inputs(&mut self) {
        for _ in 0..MAX_INPUTS_PER_DECISION {
            let Ok(event) = self.inputs.backend_events.try_recv() else { break };
            self.apply(event);
        }
        for _ in 0..MAX_INPUTS_PER_DECISION {
            let Ok(report) = self.inputs.reports.try_recv() else { break };
            self.on_report(report);
        }
        for _ in 0..MAX_INPUTS_PER_DECISION {
            let Some(Some(update)) = self.inputs.store_updates.next().now_or_never() else { break };
            self.catalog.apply(update);
        }
        self.flush_catalog();
    }

    fn flush_catalog(&mut self) {
        self.catalog.set_time(Now::default());
        for event in self.catalog.flush() {
            self.apply(event);
        }
    }

    fn apply(&mut self, event: Event) {
        self.strategy.apply(Instant::now(), event);
    }

    fn begin_shutdown(&mut self, request: ShutdownRequest) -> ControlFlow<()> {
        self.shutdown = Some(request);
        if self.backend.hosts_outlive_daemon() {
            return ControlFlow::Break(());
        }
        self.apply(Event::ShuttingDown);
        ControlFlow::Continue(())
    }

    fn connect_router(&mut self, router: RouterId, subscription: Subscription) -> Link {
        // The router may reconnect before its earlier link is seen to drop.
        self.disconnect_router(&router);
        // Pending changes go out first, so that the log and the router's own changes agree.
        self.decide_and_act();

        let interest = Interest::from(&subscription);
        let with_endpoints: Vec<Name> =
            subscription.functions_with_endpoints.iter().map(Name::from).collect();
        let own_changes = self.strategy.connect_router(Instant::now(), &router, &interest, &with_endpoints);
        let follower = self.feed.follow(router.clone(), &interest, subscription.cursor, own_changes);
        self.links.add(router, follower)
    }

    fn disconnect_router(&mut self, router: &RouterId) {
        self.links.remove(router);
        self.apply(Event::RouterLost(router.clone()));
    }

    fn on_report(&mut self, RouterReport { link, applied_epoch, report }: RouterReport) {
        if self.links.is_current(&link) {
            self.apply(Event::Report { router: link.router, applied_epoch, report });
        }
    }

    fn on_link_dropped(&mut self, link: &LinkId) {
        if self.links.is_current(link) {
            self.disconnect_router(&link.router);
        }
    }

    fn decide_and_act(&mut self) {
        // Serving a new revision is an event of its own, which needs another decision.
        loop {
            self.apply(Event::Capacity(self.backend.capacity()));
            self.apply(Event::Memory(self.backend.memory()));
            let outbox = self.strategy.decide(Instant::now());

            self.feed.publish(outbox.changes, Some(outbox.epoch));
            for command in outbox.commands {
                self.backend_calls.spawn(command);
            }
            let has_new_revisions = !outbox.revisions.is_empty();
            for serving in outbox.revisions {
                if let Some(record) = self.catalog.set_serving(serving) {
                    _ = self.statuses.send(Status::Revision(Box::new(record)));
                }
            }
            for status in outbox.statuses {
                self.publish_status(status);
            }
            for event in outbox.metric_events {
                self.record_metric(&event);
            }

            if !has_new_revisions {
                return;
            }
            self.flush_catalog();
        }
    }

    fn publish_status(&mut self, mut status: Status) {
        if let Status::Environment(_, state) = &mut status {
            state.shared_files = self.backend.shared_files();
        }
        self.metrics.on_status(&status);
        _ = self.statuses.send(status);
    }

    fn record_metric(&mut self, event: &MetricEvent) {
        if let MetricEvent::ColdStart { function } = event {
            _ = self.statuses.send(Status::ColdStart(function.clone()));
        }
        self.metrics.record(event);
    }
}
