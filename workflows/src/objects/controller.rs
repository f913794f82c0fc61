//! Decides when each WorkflowRun is reconciled, and when its status is written.
//!
//! It acts only on a change of an object, a wake-up from the durable store, or a deadline. So a run that waits
//! costs an entry here, and no task, timer or read.

use std::collections::{HashMap, HashSet};
use std::{panic::resume_unwind, sync::Arc, time::Duration};

use fissile_durable::{JobId, Wakeup};
use fissile_resources::{Event, Resource, Workflow, WorkflowRun};
use fissile_work::api::Refusal;
use futures_util::StreamExt;
use tokio::{task::JoinSet, time::Instant};

use super::reconcile::{Outcome, erase, reconcile};
use super::schedule::{Priority, Schedule};
use super::status::{Report, StatusWriter};
use super::{link::linked_objects, retry_delay};
use crate::{interpreter::Phase, workflows::Workflows};

const MAX_RECONCILES: usize = 64;
const MAX_STATUS_WRITES: usize = 8;
/// The steps that a run takes within this time cost one reconciliation.
const WAKEUP_DELAY: Duration = Duration::from_millis(50);
/// A run that ends within this time gets only one status.
const FIRST_STATUS_DELAY: Duration = Duration::from_millis(200);
/// After lost wake-ups every object is reconciled, but no more often than this.
const MIN_RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// Timers don't follow a step of the wall clock, so a distant deadline is looked at again.
const MAX_TIMER: Duration = Duration::from_secs(6 * 3600);

/// Starts, cancels and erases the runs of WorkflowRuns, and keeps their status. Only the leader may run it.
pub async fn reconcile_runs(workflows: Workflows) {
    let mut wakeups = workflows.store().subscribe();
    // Neither gives anything while the cluster lacks its CRD.
    let mut objects = workflows.work().resources().subscribe::<WorkflowRun>();
    let mut definitions = workflows.work().resources().subscribe::<Workflow>();
    let mut controller = Controller::new(workflows);

    loop {
        let next_due = controller.start_due_work();
        tokio::select! {
            Some(event) = objects.next() => controller.on_object(event),
            Some(event) = definitions.next() => controller.on_workflow(&event),
            wakeup = wakeups.next() => controller.on_wakeup(&wakeup),
            Some(done) = controller.tasks.join_next() => {
                controller.on_done(done.unwrap_or_else(|error| resume_unwind(Box::new(error.to_string()))));
            }
            () = tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
        }
    }
}

struct Controller {
    workflows: Workflows,
    writer: Arc<StatusWriter>,
    entries: HashMap<JobId, Entry>,
    /// The objects that may be waiting for their workflows.
    not_accepted: HashSet<JobId>,
    reconciles: Schedule,
    status_writes: Schedule,
    resync_at: Option<Instant>,
    earliest_resync: Instant,
    tasks: JoinSet<Done>,
}

struct Entry {
    object: Arc<WorkflowRun>,
    /// The object is gone, and its run is still to be erased.
    is_deleted: bool,
    report: Option<Report>,
    is_report_written: bool,
    earliest_status: Instant,
    reconcile_failures: u32,
    status_failures: u32,
}

/// What a task has done.
enum Done {
    Reconciled(JobId, Result<Outcome, Refusal>),
    Erased(JobId, Result<(), Refusal>),
    StatusWritten(JobId, Report, Result<(), Refusal>),
    LinksListed(Vec<WorkflowRun>),
}

impl Entry {
    fn new(object: Arc<WorkflowRun>) -> Self {
        Self {
            object,
            is_deleted: false,
            report: None,
            is_report_written: false,
            earliest_status: Instant::now() + FIRST_STATUS_DELAY,
            reconcile_failures: 0,
            status_failures: 0,
        }
    }
}

impl Controller {
    fn new(workflows: Workflows) -> Self {
        Self {
            writer: Arc::new(StatusWriter::new(workflows.clone())),
            workflows,
            entries: HashMap::new(),
            not_accepted: HashSet::new(),
            reconciles: Schedule::new(MAX_RECONCILES),
            status_writes: Schedule::new(MAX_STATUS_WRITES),
            resync_at: None,
            earliest_resync: Instant::now(),
            tasks: JoinSet::new(),
        }
    }

    /// Gives the time at which more is due.
    fn start_due_work(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.resync_at.take_if(|due| *due <= now).is_some() {
            self.earliest_resync = now + MIN_RESYNC_INTERVAL;
            self.entries.keys().for_each(|id| self.reconciles.request(*id, Priority::Normal, now));
        }
        while let Some(id) = self.reconciles.take(now) {
            self.spawn_reconcile(id);
        }
        while let Some(id) = self.status_writes.take(now) {
            self.spawn_status_write(id);
        }
        [self.resync_at, self.reconciles.next_due(), self.status_writes.next_due()]
            .into_iter()
            .flatten()
            .min()
    }

    fn spawn_reconcile(&mut self, id: JobId) {
        let Some(entry) = self.entries.get(&id) else { return self.reconciles.finish(id) };
        let workflows = self.workflows.clone();
        let object = entry.object.clone();
        if entry.is_deleted {
            self.tasks.spawn(async move { Done::Erased(id, erase(&workflows, id, &object).await) });
        } else {
            let earlier = entry.report.clone();
            self.tasks.spawn(async move {
                Done::Reconciled(id, reconcile(&workflows, id, &object, earlier).await)
            });
        }
    }

    fn spawn_status_write(&mut self, id: JobId) {
        let Some(Entry { object, report: Some(report), is_deleted: false, .. }) = self.entries.get(&id)
        else {
            return self.status_writes.finish(id);
        };
        let writer = self.writer.clone();
        let object = object.clone();
        let report = report.clone();
        self.tasks.spawn(async move {
            let outcome = writer.write(id, &object, &report).await;
            Done::StatusWritten(id, report, outcome)
        });
    }

    fn on_object(&mut self, event: Event<Arc<WorkflowRun>>) {
        match event {
            Event::Applied(object) => self.put(object),
            Event::Deleted(object) => self.mark_deleted(object),
            Event::Listed(objects) => {
                let listed: HashSet<_> = objects.iter().filter_map(|object| id_of(object)).collect();
                let gone = self.entries.iter().filter(|(id, _)| !listed.contains(id));
                for object in gone.map(|(_, entry)| entry.object.clone()).collect::<Vec<_>>() {
                    self.mark_deleted(object);
                }
                objects.into_iter().for_each(|object| self.put(object));
                // Only now can a link's object be known to be gone.
                self.tasks.spawn(list_links(self.workflows.clone()));
            }
        }
    }

    fn put(&mut self, object: Arc<WorkflowRun>) {
        let Some(id) = id_of(&object) else {
            return tracing::warn!(name = object.name(), "ignoring a WorkflowRun whose UID is not a UUID");
        };
        let is_new = object.status.phase.is_empty();
        let is_urgent = is_new || object.is_cancel_requested();
        let entry = self.entries.entry(id).or_insert_with(|| Entry::new(object.clone()));
        entry.object = object;
        entry.is_deleted = false;
        if entry.report.is_none() {
            self.not_accepted.insert(id);
        }
        self.reconciles.request(
            id,
            if is_urgent { Priority::Urgent } else { Priority::Normal },
            Instant::now(),
        );
    }

    fn mark_deleted(&mut self, object: Arc<WorkflowRun>) {
        let Some(id) = id_of(&object) else { return };
        self.entries.entry(id).or_insert_with(|| Entry::new(object)).is_deleted = true;
        self.reconciles.request(id, Priority::Normal, Instant::now());
    }

    fn on_workflow(&mut self, event: &Event<Arc<Workflow>>) {
        for id in &self.not_accepted {
            let Some(Entry { object, .. }) = self.entries.get(id) else { continue };
            let may_start = match event {
                Event::Listed(_) => object.status.started_at.is_empty(),
                Event::Applied(workflow) => {
                    workflow.namespace() == object.namespace() && workflow.name() == object.spec.workflow_ref
                }
                Event::Deleted(_) => false,
            };
            if may_start {
                self.reconciles.request(*id, Priority::Urgent, Instant::now());
            }
        }
    }

    fn on_wakeup(&mut self, wakeup: &Wakeup) {
        match wakeup {
            Wakeup::Job(id) if self.entries.get(id).is_some_and(|entry| !entry.is_deleted) => {
                self.reconciles.request(*id, Priority::Normal, Instant::now() + WAKEUP_DELAY);
            }
            Wakeup::All => self.resync_at = Some(self.earliest_resync),
            _ => {}
        }
    }

    fn on_done(&mut self, done: Done) {
        match done {
            Done::Reconciled(id, outcome) => {
                self.reconciles.finish(id);
                match outcome {
                    Ok(outcome) => self.on_reconciled(id, outcome),
                    Err(refusal) => self.on_reconcile_failed(id, refusal),
                }
            }
            Done::Erased(id, outcome) => {
                self.reconciles.finish(id);
                match outcome {
                    Ok(()) => self.forget_if_deleted(id),
                    Err(refusal) => self.on_reconcile_failed(id, refusal),
                }
            }
            Done::StatusWritten(id, report, outcome) => {
                self.status_writes.finish(id);
                self.on_status_written(id, &report, outcome);
            }
            Done::LinksListed(objects) => {
                for object in objects {
                    if id_of(&object).is_some_and(|id| !self.entries.contains_key(&id)) {
                        self.mark_deleted(Arc::new(object));
                    }
                }
            }
        }
    }

    fn on_reconciled(&mut self, id: JobId, Outcome { report, again_at }: Outcome) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.reconcile_failures = 0;
        if let Some(time) = again_at {
            let remaining = time.duration_since(self.workflows.store().clock().now());
            let delay = Duration::try_from(remaining).unwrap_or_default().min(MAX_TIMER);
            self.reconciles.request(id, Priority::Normal, Instant::now() + delay);
        }
        if !matches!(report, Some(Report::NotAccepted(_))) {
            self.not_accepted.remove(&id);
        }
        if let Some(report) = report {
            self.set_report(id, report);
        }
    }

    fn on_reconcile_failed(&mut self, id: JobId, Refusal { cause, .. }: Refusal) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let object = &entry.object;
        tracing::debug!(
            namespace = object.namespace(),
            name = object.name(),
            "a WorkflowRun must wait: {cause}"
        );
        entry.reconcile_failures += 1;
        self.reconciles.request(id, Priority::Normal, Instant::now() + retry_delay(entry.reconcile_failures));

        // An outage of the store must not rewrite the status of every run.
        let has_no_run = entry.report.as_ref().and_then(Report::phase).is_none()
            && object.status.started_at.is_empty()
            && object.status.finished_at.is_empty();
        if has_no_run {
            self.set_report(id, Report::NotAccepted(cause));
        }
    }

    fn set_report(&mut self, id: JobId, report: Report) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        // Somebody else may have replaced the status.
        let shows_phase = report.phase().is_none_or(|phase| phase.name() == entry.object.status.phase);
        let is_unchanged = entry.is_report_written && entry.report.as_ref() == Some(&report);
        entry.is_report_written = (is_unchanged && shows_phase) || report.is_end_shown_by(&entry.object);
        entry.report = Some(report);
        self.request_status(id);
    }

    fn on_status_written(&mut self, id: JobId, report: &Report, outcome: Result<(), Refusal>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match outcome {
            Ok(()) => {
                entry.status_failures = 0;
                entry.earliest_status = Instant::now() + report.pause();
                entry.is_report_written = entry.report.as_ref() == Some(report);
            }
            Err(Refusal { cause, .. }) => {
                entry.status_failures += 1;
                entry.earliest_status = Instant::now() + retry_delay(entry.status_failures);
                if entry.status_failures == 1 {
                    let object = &entry.object;
                    let namespace = object.namespace();
                    tracing::warn!(
                        namespace,
                        name = object.name(),
                        "can't write a WorkflowRun's status: {cause}"
                    );
                }
            }
        }
        // A request that came during the write knows nothing of the pause that now begins.
        self.status_writes.cancel(id);
        self.request_status(id);
    }

    fn request_status(&mut self, id: JobId) {
        let Some(entry) = self.entries.get(&id).filter(|entry| !entry.is_report_written) else { return };
        let has_ended = entry.report.as_ref().and_then(Report::phase).is_some_and(Phase::has_ended);
        if has_ended && entry.status_failures == 0 {
            self.status_writes.request(id, Priority::Urgent, Instant::now());
        } else {
            self.status_writes.request(id, Priority::Normal, entry.earliest_status.max(Instant::now()));
        }
    }

    fn forget_if_deleted(&mut self, id: JobId) {
        // The erasure may have found the object still there. A deletion since then has made a new request.
        if !self.reconciles.has_request(id) && self.entries.get(&id).is_some_and(|entry| entry.is_deleted) {
            self.entries.remove(&id);
            self.not_accepted.remove(&id);
        }
    }
}

fn id_of(object: &WorkflowRun) -> Option<JobId> {
    JobId::parse_uuid(object.uid())
}

async fn list_links(workflows: Workflows) -> Done {
    let mut failures = 0;
    loop {
        match linked_objects(workflows.store()).await {
            Ok(objects) => return Done::LinksListed(objects),
            Err(error) => tracing::debug!("can't look for the runs of deleted WorkflowRuns yet: {error}"),
        }
        failures += 1;
        tokio::time::sleep(retry_delay(failures)).await;
    }
}
