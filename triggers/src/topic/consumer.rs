//! Reads a topic for as long as it owns a trigger's cursor: starts deliveries, and commits their outcomes.
//!
//! An outcome and the cursor are one transaction, which expects the cursor's last version. So an outcome
//! is stored exactly once, whoever else writes the cursor and whenever the daemon dies.

use std::{collections::HashMap, panic, sync::Arc, time::Duration};

use fissile_durable::{Error, Name, Written};
use fissile_invoke::RetryPolicy;
use fissile_resources::{MessageQueueTrigger, Resource};
use fissile_work::topics::{self, Bounds, Cursor};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::delivery::{Deliverer, Outcome};
use super::outbox::{Batch, Outbox};
use super::window::Window;
use crate::lane::LogWakeups;
use crate::queue::metrics::{lag_gauge, processed_counter};

/// How long after a change the metric of the lag follows.
const LAG_DELAY: Duration = Duration::from_secs(1);

/// Why a consumer has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Stopped,
    /// An administrator has moved the cursor.
    Replayed,
    /// Another daemon has claimed the cursor.
    Displaced,
}

/// An event's number, and its outcome unless its delivery was stopped.
type Delivered = (u64, Option<Outcome>);

/// The two logs that concern a consumer.
pub(super) struct Wakeups {
    events: watch::Receiver<()>,
    cursor_changes: watch::Receiver<()>,
}

impl Wakeups {
    pub(super) fn subscribe(logs: &LogWakeups, trigger: &MessageQueueTrigger) -> Self {
        Self {
            events: logs.subscribe(&topics::log_of(trigger.namespace(), &trigger.spec.topic)),
            cursor_changes: logs.subscribe(&topics::change_log(trigger.namespace())),
        }
    }
}

pub(super) struct Consumer {
    deliverer: Arc<Deliverer>,
    log: Name,
    wakeups: Wakeups,
    /// Once this is cancelled, no call starts.
    stop: CancellationToken,

    cursor: Cursor,
    /// Whether the stored cursor may differ from `cursor`.
    is_cursor_stale: bool,
    /// Every event up to this one is finished or in the window.
    read_through: u64,
    may_have_unread: bool,
    window: Window,

    deliveries: JoinSet<Delivered>,
    /// Stops the retries of each event in `deliveries`.
    delivery_stops: HashMap<u64, CancellationToken>,
    /// The two are apart, so that a full error topic doesn't hold responses up, nor the reverse.
    successes: Outbox,
    failures: Outbox,

    processed: metrics::Counter,
    lag: metrics::Gauge,
    measure_lag_at: Option<Instant>,
}

impl Consumer {
    pub(super) fn new(
        deliverer: Arc<Deliverer>,
        cursor: Cursor,
        parallelism: usize,
        wakeups: Wakeups,
        stop: &CancellationToken,
    ) -> Self {
        let trigger = &deliverer.trigger;
        Self {
            log: topics::log_of(trigger.namespace(), &trigger.spec.topic),
            wakeups,
            stop: stop.child_token(),
            read_through: cursor.progress.floor(),
            cursor,
            is_cursor_stale: false,
            may_have_unread: true,
            window: Window::new(parallelism),
            deliveries: JoinSet::new(),
            delivery_stops: HashMap::new(),
            successes: Outbox::default(),
            failures: Outbox::default(),
            processed: processed_counter(trigger),
            lag: lag_gauge(trigger, 0),
            measure_lag_at: Some(Instant::now()),
            deliverer,
        }
    }

    /// Returns once no call is in flight, so that the next consumer's calls can't overtake any.
    pub(super) async fn run(mut self) -> Exit {
        let mut faults = 0;
        let exit = loop {
            match self.step().await {
                Ok(Some(exit)) => break exit,
                Ok(None) => faults = 0,
                Err(_) if self.stop.is_cancelled() => break Exit::Stopped,
                Err(error) => {
                    // A commit may have taken effect all the same, which the cursor will show.
                    self.is_cursor_stale = true;
                    self.deliverer.report_store_error(error);
                    faults += 1;
                    self.stop.run_until_cancelled(sleep(RetryPolicy::fault_delay(faults))).await;
                }
            }
        };

        self.stop.cancel();
        while self.deliveries.join_next().await.is_some() {}
        exit
    }

    /// Does what can be done now, or else waits for something to happen.
    async fn step(&mut self) -> Result<Option<Exit>, Error> {
        while let Some(delivered) = self.deliveries.try_join_next() {
            self.on_delivered(delivered);
        }
        if self.wakeups.events.borrow_and_update().has_changed() {
            self.on_new_event();
        }
        if self.wakeups.cursor_changes.borrow_and_update().has_changed() {
            self.on_cursor_change();
        }
        if self.is_cursor_stale
            && let Some(exit) = self.reload_cursor().await?
        {
            return Ok(Some(exit));
        }
        self.start_deliveries();

        let mut is_busy = self.commit_next_batch(false).await?;
        is_busy |= self.commit_next_batch(true).await?;
        is_busy |= self.read_events().await?;
        self.measure_lag().await?;

        if is_busy {
            self.lag_has_changed();
        } else if self.stop.is_cancelled() && self.deliveries.is_empty() {
            return Ok(Some(Exit::Stopped));
        } else {
            self.wait().await;
        }
        Ok(None)
    }

    async fn wait(&mut self) {
        let times = [self.successes.retry_at(), self.failures.retry_at(), self.measure_lag_at];
        let next_time = times.into_iter().flatten().min();
        let is_stopping = self.stop.is_cancelled();
        tokio::select! {
            Some(delivered) = self.deliveries.join_next() => self.on_delivered(delivered),
            () = self.stop.cancelled(), if !is_stopping => {}
            () = sleep_until(next_time.unwrap_or_else(Instant::now)), if next_time.is_some() => {}
            Ok(()) = self.wakeups.events.changed() => self.on_new_event(),
            Ok(()) = self.wakeups.cursor_changes.changed() => self.on_cursor_change(),
        }
    }

    fn on_new_event(&mut self) {
        self.may_have_unread = true;
        self.lag_has_changed();
    }

    fn on_cursor_change(&mut self) {
        self.is_cursor_stale = true;
        self.lag_has_changed();
    }

    /// Follows what others have done to the cursor and the topic, and what became of an unsure commit.
    async fn reload_cursor(&mut self) -> Result<Option<Exit>, Error> {
        let Deliverer { work, trigger, reporter, .. } = &*self.deliverer;
        let stored = Cursor::load(work.store(), trigger).await?;
        if stored.owner != self.cursor.owner {
            return Ok(Some(if stored.owner.is_empty() { Exit::Replayed } else { Exit::Displaced }));
        }
        let bounds = Bounds::read(work.store(), &self.log).await?;
        reporter.ready("Subscribed");

        self.cursor = stored;
        self.is_cursor_stale = false;
        // A floor of 0 stays until an event has been seen, since the topic's numbers may yet start again.
        self.skip_through(bounds.trimmed.min(self.read_through));
        Ok(None)
    }

    /// Counts the events up to this one as finished, and lets go of all that the cursor has finished.
    fn skip_through(&mut self, sequence: u64) {
        self.cursor.progress.finish_through(sequence);
        for sequence in self.window.sequences() {
            if !self.cursor.progress.is_finished(sequence) {
                continue;
            }
            match self.delivery_stops.get(&sequence) {
                // The event keeps its key's turn until its call has ended.
                Some(stop) => stop.cancel(),
                None => self.release(sequence),
            }
        }
    }

    fn release(&mut self, sequence: u64) {
        self.window.remove(sequence);
        self.successes.remove(sequence);
        self.failures.remove(sequence);
    }

    /// Says whether it has read the topic.
    async fn read_events(&mut self) -> Result<bool, Error> {
        let wanted = self.window.wanted();
        if !self.may_have_unread || wanted == 0 || self.stop.is_cancelled() {
            return Ok(false);
        }
        let events = self.deliverer.work.store().events(&self.log, self.read_through, wanted).await?;
        self.may_have_unread = !events.is_empty();

        // Events are missing after a purge, and if a full topic gave them up while it had no trigger.
        if let Some(first) = events.first()
            && first.sequence > self.read_through + 1
        {
            self.skip_through(first.sequence - 1);
        }
        for event in events {
            self.read_through = event.sequence;
            if !self.cursor.progress.is_finished(event.sequence) {
                self.window.push(event);
            }
        }
        Ok(true)
    }

    fn start_deliveries(&mut self) {
        while !self.stop.is_cancelled()
            && let Some(event) = self.window.start_next()
        {
            let deliverer = self.deliverer.clone();
            let stop = self.stop.child_token();
            self.delivery_stops.insert(event.sequence, stop.clone());
            let replay = self.cursor.replay.clone();
            let delivery = async move { (event.sequence, deliverer.deliver(&event, &replay, &stop).await) };
            self.deliveries.spawn(delivery.in_current_span());
        }
    }

    fn on_delivered(&mut self, delivered: Result<Delivered, JoinError>) {
        let (sequence, outcome) = match delivered {
            Ok(delivered) => delivered,
            // The trigger's task is started again, and finds the event unfinished.
            Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => return self.stop.cancel(),
        };

        self.delivery_stops.remove(&sequence);
        if self.cursor.progress.is_finished(sequence) {
            self.release(sequence);
        } else if let Some(outcome) = outcome {
            self.outbox(outcome.is_failure).insert(sequence, outcome.write);
        }
    }

    fn outbox(&mut self, is_failure: bool) -> &mut Outbox {
        if is_failure { &mut self.failures } else { &mut self.successes }
    }

    /// Says whether there was a batch to try.
    async fn commit_next_batch(&mut self, is_failure: bool) -> Result<bool, Error> {
        let Some(Batch { sequences, writes: outputs }) = self.outbox(is_failure).next_batch() else {
            return Ok(false);
        };
        let mut cursor = self.cursor.clone();
        for sequence in &sequences {
            cursor.progress.finish(*sequence);
        }
        let mut writes = vec![cursor.save(&self.deliverer.trigger)];
        writes.extend(outputs);

        match topics::commit(&self.deliverer.work, writes).await {
            Ok(written) => {
                if let Some(Written::Version(version)) = written.first() {
                    cursor.version = *version;
                }
                self.cursor = cursor;
                self.on_committed(&sequences);
            }
            Err(Error::VersionConflict { .. }) => self.is_cursor_stale = true,
            Err(error @ (Error::QuotaExceeded { .. } | Error::DiskFull)) => {
                self.outbox(is_failure).refused(sequences.len());
                self.deliverer.report_refusal(error, is_failure);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn on_committed(&mut self, sequences: &[u64]) {
        for sequence in sequences {
            self.release(*sequence);
        }
        self.processed.increment(sequences.len() as u64);
        if self.successes.retry_at().is_none() && self.failures.retry_at().is_none() {
            self.deliverer.reporter.delivering();
        }
    }

    fn lag_has_changed(&mut self) {
        self.measure_lag_at.get_or_insert_with(|| Instant::now() + LAG_DELAY);
    }

    async fn measure_lag(&mut self) -> Result<(), Error> {
        if self.measure_lag_at.is_some_and(|time| time <= Instant::now()) {
            let bounds = Bounds::read(self.deliverer.work.store(), &self.log).await?;
            self.lag.set(self.cursor.progress.lag(bounds) as f64);
            self.measure_lag_at = None;
        }
        Ok(())
    }
}
