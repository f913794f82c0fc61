//! The channel on which a backend reports what happens to its hosts.

use tokio::sync::mpsc;

use crate::event::Event;
use crate::{EnvironmentPlan, Fault, HostId, Survivor};

/// A backend's way to tell the executor what it didn't ask about.
#[derive(Clone, Debug)]
pub struct Notices(pub(crate) mpsc::UnboundedSender<Event>);

impl Notices {
    /// Adds to the instances that [`Backend::open`](crate::Backend::open) returned one that took longer
    /// to identify.
    pub fn found(&self, survivor: Survivor) {
        self.send(Event::SurvivorFound(survivor));
    }

    /// Says that a host has ended, and how. The executor still calls
    /// [`Backend::stop_host`](crate::Backend::stop_host).
    pub fn host_exited(&self, host: HostId, cause: impl Into<String>) {
        self.send(Event::HostExited { host, cause: cause.into() });
    }

    /// Says that a host should get no more requests. It is stopped once those that it has are done.
    pub fn host_leaving(&self, host: HostId) {
        self.send(Event::HostLeaving { host });
    }

    /// Says why a host is slow to start, for the statuses of those that wait for it.
    pub fn host_delayed(&self, host: HostId, fault: Fault) {
        self.send(Event::HostDelayed { host, fault });
    }

    /// Says that a host can't start until others stop, so that idle ones make way for it. `by_quota`
    /// means that only those of its own namespace would help.
    pub fn host_lacks_room(&self, host: HostId, by_quota: bool) {
        self.send(Event::HostLacksRoom { host, by_quota });
    }

    /// Says how many hosts an [`autoscaled`](crate::Dedicated::autoscaled) function has been given.
    pub fn autoscaled(&self, plan: &EnvironmentPlan, hosts: u32) {
        if let Some(dedicated) = &plan.dedicated
            && dedicated.autoscaled
        {
            let function = dedicated.qualified_name();
            self.send(Event::Autoscaled { function, fingerprint: plan.fingerprint, hosts });
        }
    }

    /// Says that preparing an environment takes long enough to show in its status.
    pub fn installing(&self, environment: &EnvironmentPlan) {
        let name = environment.name.clone();
        self.send(Event::RuntimeInstalling { name, fingerprint: environment.fingerprint });
    }

    fn send(&self, event: Event) {
        // Sending fails only after the executor has stopped, when nobody needs the notice.
        _ = self.0.send(event);
    }
}
