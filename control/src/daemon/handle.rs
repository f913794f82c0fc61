//! The local daemon as a library, for a program that runs a router beside it.

use fissile_resources::Store;
use fissile_tasks::Health;

use super::listeners::Addresses;
use super::local::local_parts;
use super::wiring::RunningDaemon;
use crate::config::Config;
use crate::error::Error;
use crate::home::Credentials;

/// A running control daemon. It needs a program whose `main` calls [`run_helper`](crate::run_helper).
pub struct Daemon {
    running: RunningDaemon,
    credentials: Credentials,
}

impl Daemon {
    /// Returns once the API and the feed are serving. Warm pools fill from then on.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let credentials = config.home.prepare()?;
        let parts = local_parts(config, &credentials).await?;
        let running = RunningDaemon::start(parts).await?;
        Ok(Self { running, credentials })
    }

    /// Starts triggers and the delivery of queued calls, which call functions at a router's internal URL.
    /// It is a step of its own because a router can't be started before its daemon.
    pub fn start_triggers(&mut self, router_url: &str) -> Result<(), Error> {
        self.running.start_triggers(router_url)
    }

    /// Takes no more events, and gives those in flight a few seconds. Call it before stopping the router.
    pub async fn stop_triggers(&mut self) {
        self.running.stop_triggers().await;
    }

    /// Where it listens.
    pub fn addresses(&self) -> Addresses {
        self.running.addresses
    }

    /// The API's token, the feed's token, and the secret that internal requests are signed with.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// What `/healthz` reports. If it fails, the daemon has lost its store or a task that it needs,
    /// so shut it down.
    pub fn health(&self) -> &Health {
        &self.running.health
    }

    /// The store behind the API. Writes to it are not validated.
    pub fn store(&self) -> &Store {
        &self.running.store
    }

    /// Fails readiness, lets running requests finish, and stops every instance. Requests that routers
    /// are holding stay held, so stop a router first if it is going too.
    pub async fn shutdown(self) {
        self.running.shutdown().await;
    }
}
