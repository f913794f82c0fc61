//! Tells routers whether to keep holding a function's requests, and its owner how it is doing.

use std::time::Duration;

use fissile_protocol::feed::{self, FailureReason, change::Kind};
use tokio::time::Instant;

use super::failures::StartFailures;
use super::instances::Instances;
use crate::strategy::outbox::Outbox;
use crate::strategy::timers::NextWakeup;
use crate::{Fault, FunctionState, Name, Reason, Status};

/// A function that has waited this long for a further pod is told of workers.
const WAIT_BEFORE_SUGGESTING_WORKERS: Duration = Duration::from_millis(500);

/// Remembers what was last reported, so that only changes are.
#[derive(Default)]
pub(super) struct StatusReporter {
    /// Why routers have been told to fail the function's requests.
    reported_start_failure: Option<Fault>,
    last_reported: Option<FunctionState>,
    /// Since when it has been waiting for a further host, where workers would have spared it that.
    waiting_for_host_since: Option<Instant>,
    /// Whether such a wait has been long, since the function's fingerprint last changed.
    pub(super) needs_workers: bool,
}

impl StatusReporter {
    pub(super) fn on_new_fingerprint(&mut self) {
        self.needs_workers = false;
    }

    /// A function that is created again has no status, and routers have no failure for it. So both must be
    /// reported again.
    pub(super) fn on_function_deleted(&mut self) {
        self.reported_start_failure = None;
        self.last_reported = None;
    }

    /// `is_waiting` says that the function has an instance and waits for a host for another, and that
    /// workers would suit it.
    pub(super) fn track_wait_for_host(&mut self, is_waiting: bool, now: Instant, wakeup: &mut NextWakeup) {
        if !is_waiting {
            self.waiting_for_host_since = None;
            return;
        }

        let since = *self.waiting_for_host_since.get_or_insert(now);
        if wakeup.is_due_else_schedule(since + WAIT_BEFORE_SUGGESTING_WORKERS, now) {
            self.needs_workers = true;
        }
    }

    /// Tells routers when to fail the function's requests, and when to hold them again.
    /// `blocking_fault` is what keeps any instance from being started, such as a missing secret.
    pub(super) fn report_start_failure(
        &mut self,
        blocking_fault: Option<&Fault>,
        failures: &StartFailures,
        instances: &Instances,
        expects_update: bool,
        outbox: &mut Outbox,
    ) {
        let is_worth_waiting = instances.size() > 0 || expects_update;
        let fault = if is_worth_waiting { None } else { blocking_fault.or(failures.fail_fast_fault()) };
        if fault != self.reported_start_failure.as_ref() {
            self.reported_start_failure = fault.cloned();
            outbox.broadcast(&instances.function, start_failure_change(&instances.function, fault));
        }
    }

    /// Reports the function's state, if that has changed.
    pub(super) fn report_state(&mut self, name: &Name, state: FunctionState, outbox: &mut Outbox) {
        if self.last_reported.as_ref() == Some(&state) {
            return;
        }

        let previous = self.last_reported.replace(state.clone());
        let only_count_changed = previous
            .is_some_and(|previous| FunctionState { instances: state.instances, ..previous } == state);
        let name = name.clone();
        let status =
            if only_count_changed { Status::Instances(name, state) } else { Status::Function(name, state) };
        outbox.statuses.push(status);
    }
}

fn start_failure_change(function: &Name, fault: Option<&Fault>) -> Kind {
    let failure = fault.map(|fault| {
        let reason = match fault.reason {
            Reason::Unsupported => FailureReason::ExecutorUnavailable,
            _ => FailureReason::SpecializationFailed,
        };
        feed::Failure { reason: reason.into(), message: fault.message.clone() }
    });
    Kind::SetAvailability(feed::Availability { function: Some(function.into()), failure })
}
