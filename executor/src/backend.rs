//! The trait behind which hosts run, as processes or as pods.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Endpoint, EnvironmentPlan, Fault, HostId, Memory, Name, Notices, Survivor, Workload};

/// The fewest hosts that may be starting at once, however few cores there are.
const MIN_CONCURRENT_STARTS: usize = 8;

/// Runs hosts, such as processes or pods, and loads functions into them.
///
/// The executor decides how many there are, and sets the time limits. Calls run concurrently. It
/// may drop the future of any call, and until `close` it calls `stop_host` for every host that it
/// is done with, whether or not that started. The calls that prepare and remove one environment or function
/// never overlap, and neither do those that start and stop one host.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Called once, before the rest. Returns the instances that an earlier daemon left running.
    /// Those that no function wants any more are drained and stopped.
    async fn open(&self, notices: Notices) -> Vec<Survivor>;

    /// Does what an environment needs before hosts can start, such as installing its runtime. Called
    /// whenever its plan changes, and again some time after a failure.
    async fn prepare_environment(&self, environment: &Arc<EnvironmentPlan>) -> Result<(), Fault>;

    /// Releases whatever was kept for an environment that has been deleted.
    async fn remove_environment(&self, _environment: &Name) {}

    /// Does ahead of time what would slow [`load`](Self::load) down, such as unpacking the code.
    /// A load may begin before this call ends. It then shares the work, and reports any error itself.
    async fn prepare_workload(&self, _workload: &Workload) {}

    /// Releases whatever was kept for a function that has been deleted.
    async fn remove_function(&self, _function: &Name) {}

    /// Starts a generic host, or claims one, and returns once it can load a function.
    async fn start_host(&self, host: HostId, environment: &Arc<EnvironmentPlan>) -> Result<(), Fault>;

    /// Stops a host and all that runs in it. Unknown hosts are ignored.
    ///
    /// When this returns a process has ended, unless it is finishing background tasks. A pod has only been
    /// marked for deletion.
    async fn stop_host(&self, host: HostId);

    /// Loads a function, and returns once it can take requests. Only hosts of a
    /// [`shared`](EnvironmentPlan::shared) environment get more than one.
    async fn load(&self, host: HostId, workload: &Arc<Workload>) -> Result<Endpoint, Fault>;

    /// Removes a function from a shared host, which keeps running.
    async fn unload(&self, host: HostId, endpoint: &Endpoint);

    /// How many hosts there is room for, those that run included. Asked often, so it must be quick.
    fn capacity(&self) -> usize {
        usize::MAX
    }

    /// What memory allows beyond the [`capacity`](Self::capacity). Asked as often as that is.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// How many starts can run side by side without slowing one another. The scaler takes the cost of
    /// a start to be its duration divided by this.
    fn uncontended_starts(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// How many hosts may be starting at once. Starts compete for the CPU with each other and with
    /// the requests that wait for them.
    fn max_concurrent_starts(&self) -> usize {
        (self.uncontended_starts() * 2).max(MIN_CONCURRENT_STARTS)
    }

    /// Whether newdeploy and container functions get hosts of their own, each under a
    /// [`dedicated`](EnvironmentPlan::dedicated) plan. If not, the former draw on their environment's
    /// pool and the latter are refused.
    fn dedicates_hosts(&self) -> bool {
        false
    }

    /// What files instances share that pods would not, and why, for every environment's status.
    fn shared_files(&self) -> Option<String> {
        None
    }

    /// Whether hosts keep running without the daemon. If not, they are drained when it shuts down.
    fn hosts_outlive_daemon(&self) -> bool;

    /// Called last. Ends the hosts, unless they outlive the daemon.
    async fn close(&self);
}
