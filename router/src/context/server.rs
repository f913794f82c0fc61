//! The state that all workers of a router share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fissile_tasks::Health;
use router_core::{Router, access::Authorizer};
use rustls::crypto::SecureRandom;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::call_graph::CallGraph;
use crate::{
    auth::{Login, SignatureVerifier, TokenVerifier},
    config::Options,
    feed::DaemonClient,
    recording::Recorder,
    telemetry::{Metrics, RequestObserver},
    work::BodyBudget,
};

pub(crate) struct ServerContext {
    pub(crate) options: Options,
    pub(crate) router: Router,
    pub(crate) metrics: Metrics,
    /// `None` without `--auth`.
    pub(crate) login: Option<Login>,
    pub(crate) authorizer: Authorizer,
    pub(crate) signature_verifier: SignatureVerifier,
    pub(crate) token_verifier: TokenVerifier,
    pub(crate) call_graph: CallGraph,
    /// `None` when both the access log and traces are off.
    pub(crate) observer: Option<RequestObserver>,
    pub(crate) recorder: Recorder,
    pub(crate) daemon: DaemonClient,
    /// What shows the daemon that this router has the signing secret.
    pub(crate) router_proofs: Vec<String>,
    /// For the bodies that public callers send to the daemon.
    pub(crate) public_bodies: BodyBudget,
    /// For those of functions and administrators, whom public callers therefore can't crowd out.
    pub(crate) private_bodies: BodyBudget,
    /// One permit for each further caller who may wait for the end of a workflow's run.
    pub(crate) run_waiters: Semaphore,
    pub(crate) random: &'static dyn SecureRandom,
    #[cfg(target_os = "linux")]
    pub(crate) pipes: super::pipe_pool::PipePool,
    /// The first step of a shutdown: readiness fails, and HTTP/1 connections close after their next
    /// response.
    pub(crate) shutting_down: AtomicBool,
    /// The second step, after `--shutdown-delay`: the listeners close, and so do idle connections.
    pub(crate) stop_accepting: CancellationToken,
    pub(crate) health: Health,
}

impl ServerContext {
    pub(crate) fn is_shutting_down(&self) -> bool {
        self.shutting_down.load(Relaxed)
    }
}
