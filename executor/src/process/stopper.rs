//! Stops hosts, and first lets an ASGI application finish the calls that have outlasted their responses.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::host::Host;
use super::registry::LiveHost;

/// A host that is still finishing calls after this long is stopped in the background. The executor counts
/// a host against the capacity until its stop returns, so a longer wait could hold up other hosts.
const FOREGROUND_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct HostStopper {
    background_stops: TaskTracker,
    closing: CancellationToken,
}

impl HostStopper {
    /// Returns once the host has ended, or has been left to finish its calls.
    pub(super) async fn stop(&self, live: LiveHost) {
        let workload = live.info.workload.as_ref();
        let limit = workload.map(|workload| workload.function.spec.effective_timeout()).unwrap_or_default();
        let mut finishing = Box::pin(finish_calls(live.host.clone(), limit));
        if timeout(FOREGROUND_WAIT, &mut finishing).await.is_ok() {
            live.host.process().stop().await;
            return;
        }

        let closing = self.closing.clone();
        self.background_stops.spawn(async move {
            closing.run_until_cancelled(finishing).await;
            live.host.process().stop().await;
            // This has kept the host's code on disk.
            drop(live);
        });
    }

    /// Stops the hosts that are still finishing calls, and returns once they have ended.
    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.background_stops.close();
        self.background_stops.wait().await;
    }
}

async fn finish_calls(host: Arc<Host>, limit: Duration) {
    let process = host.process();
    if let Some(path) = process.finish_path.get() {
        // The host is stopped whatever the outcome, and it logs any call that this cuts off.
        _ = timeout(limit, process.address.finish_calls(path)).await;
    }
}
