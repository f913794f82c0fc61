//! What a cluster does to hosts of its own accord.

use super::Strategy;
use crate::{Fault, HostId, Name, Revision};

impl Strategy {
    /// Unlike one that has ended, this host gets to finish its requests.
    pub(super) fn host_leaving(&mut self, host: HostId) {
        for (instance, name) in self.cx.pools.dismiss(host, &mut self.cx.out) {
            self.with(&name, |function, cx| {
                if function.loading.remove(&instance).is_some() {
                    cx.pools.release(host, instance, None, &mut cx.out);
                }
                function.withdraw(instance, cx);
            });
        }
    }

    pub(super) fn host_delayed(&mut self, host: HostId, fault: Fault) {
        for name in self.cx.pools.delay(host, &fault) {
            self.with(&name, |function, _| function.health.explain(fault.clone()));
        }
    }

    pub(super) fn autoscaled(&mut self, name: &Name, revision: Revision, hosts: u32) {
        self.with(name, |function, _| {
            if function.revision() == Some(revision) {
                function.replicas.autoscaled = hosts;
            }
        });
    }
}
