//! The instances that a function needs whatever its demand: for provisioned concurrency, for an alias
//! that is about to send it requests, and for a client that waits to see it load.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::plan::{LoadRequest, Provisioning, ScalingPolicy};
use crate::strategy::timers::NextWakeup;
use crate::{Name, Provisioned};

/// Instances are started this long before a window opens, plus twice the time of the function's last load.
const WINDOW_LEAD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Minimum {
    /// How many instances each alias waits for.
    pub(super) for_aliases: BTreeMap<Name, u32>,
    /// The last request for a load that has been seen.
    pub(super) load_request: String,
    /// Whether that request still waits for a load to succeed or fail.
    pub(super) is_load_requested: bool,
    pub(super) last_load_time: Option<Duration>,
}

impl Minimum {
    /// Returns whether the request is a new one.
    pub(super) fn on_load_request(&mut self, request: Option<&LoadRequest>) -> bool {
        let Some(request) = request.filter(|request| request.token != self.load_request) else {
            return false;
        };
        self.load_request.clone_from(&request.token);
        self.is_load_requested = !request.is_answered;
        self.is_load_requested
    }

    /// The fewest instances to have now under this policy, apart from any for a request to load.
    pub(super) fn instances(&self, policy: &ScalingPolicy, now: Instant, wakeup: &mut NextWakeup) -> u32 {
        let mut minimum = policy.min.max(self.for_aliases.values().copied().max().unwrap_or(0));
        if let Some(provisioning) = &policy.provisioning {
            minimum = minimum.max(target_at(provisioning, now));

            // A function that has yet to be timed may need all the time that it is allowed.
            let lead = self.last_load_time.map_or(policy.load_timeout, |time| WINDOW_LEAD + 2 * time);
            for change in provisioning.changes.iter().filter(|change| change.at > now) {
                wakeup.schedule(change.at);
                let warm_from = change.at.checked_sub(lead).unwrap_or(now);
                if change.target > minimum && wakeup.is_due_else_schedule(warm_from, now) {
                    minimum = change.target;
                }
            }
        }
        minimum.min(policy.max)
    }
}

pub(super) fn provisioned_state(policy: &ScalingPolicy, serving: u32, now: Instant) -> Option<Provisioned> {
    let provisioning = policy.provisioning.as_ref()?;
    let asked = target_at(provisioning, now);
    let target = asked.min(policy.max);
    Some(Provisioned {
        base: provisioning.base,
        target,
        is_clamped: target < asked,
        ready: serving.min(target),
    })
}

fn target_at(provisioning: &Provisioning, now: Instant) -> u32 {
    let latest = provisioning.changes.iter().rfind(|change| change.at <= now);
    latest.map_or(provisioning.target, |change| change.target)
}
