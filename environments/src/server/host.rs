//! The environment protocol: loads the one server, hands it the calls, and ends when it does.

use std::io;
use std::sync::{Arc, OnceLock};

use http::{Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;
use tokio::sync::{Mutex, Notify};

use super::command::ServerCommand;
use super::process::{LEFTOVER_GRACE, STOP_GRACE, ServerProcess};
use super::proxy::{Proxy, ProxyBody};
use super::startup::Startup;
use crate::native::connection::Host;
use crate::native::lease::ConnectionGuard;
use crate::native::load_request::{self, LoadRequest, ProtocolError};
use crate::native::slots::Slots;
use crate::native::{listener, process, response};

#[derive(Default)]
struct ServerHost {
    /// Held throughout a load.
    loading: Mutex<()>,
    /// It stays set after a load that has failed, since a process can follow only one command's children.
    process: OnceLock<ServerProcess>,
    proxy: OnceLock<Proxy>,
    loaded: Notify,
}

/// Serves until a signal comes or the server ends. Then it stops whatever is left of the server.
pub(super) async fn serve() -> io::Result<()> {
    let host = Arc::new(ServerHost::default());
    let (outcome, grace) = tokio::select! {
        outcome = listener::serve_until_signal(host.clone()) => (outcome, STOP_GRACE),
        cause = host.server_has_ended() => (Err(io::Error::other(cause)), LEFTOVER_GRACE),
    };

    // Some servers wait for their idle connections before they exit.
    if let Some(proxy) = host.proxy.get() {
        proxy.pool.close_idle();
    }
    if let Some(process) = host.process.get() {
        process.stop(grace).await;
    }
    outcome
}

impl Host for ServerHost {
    type Body = ProxyBody;

    async fn answer(&self, request: Request<Incoming>, connection: ConnectionGuard) -> Response<ProxyBody> {
        let own_response = if load_request::is_load(&request) {
            // Boxed, so that the future of every call needn't have room for a load's.
            load_request::answer(Box::pin(self.load(request)).await)
        } else if let Some(proxy) = self.proxy.get() {
            return proxy.call(request, connection).await;
        } else if load_request::is_health_check(&request) {
            load_request::answer(Ok(()))
        } else {
            response::not_loaded()
        };
        own_response.map(Either::Left)
    }
}

impl ServerHost {
    async fn load(&self, request: Request<Incoming>) -> Result<(), ProtocolError> {
        let request = LoadRequest::read(request).await?;
        if process::takes_many_functions() {
            return Err(ProtocolError::bad_request(
                "a server needs a host of its own, so its environment can't be an infinite one",
            ));
        }

        let _loading = self.loading.lock().await;
        if self.proxy.get().is_some() {
            return Err(ProtocolError::bad_request("a function is already loaded"));
        }
        if self.process.get().is_some() {
            return Err(ProtocolError::bad_request("this host has run a server that failed to load"));
        }

        let command = ServerCommand::find(&request).map_err(ProtocolError::load_failed)?;
        let (startup, process) = Startup::begin(&command).map_err(ProtocolError::load_failed)?;
        let process = self.process.get_or_init(|| process);
        let address = startup.wait(process).await.map_err(ProtocolError::load_failed)?;

        self.proxy.get_or_init(|| Proxy::new(address, Slots::new(request.slots)));
        self.loaded.notify_one();
        Ok(())
    }

    /// Returns the cause once a server that was loaded can serve no more.
    async fn server_has_ended(&self) -> String {
        loop {
            self.loaded.notified().await;
            let (Some(process), Some(proxy)) = (self.process.get(), self.proxy.get()) else { continue };
            return tokio::select! {
                biased;
                cause = processes_have_ended(process, proxy) => cause,
                // A wrapper such as `npm start` may outlive the server that it started.
                () = proxy.pool.refused() => "the server no longer listens".to_owned(),
            };
        }
    }
}

/// Returns the cause once the command has ended, or else the daemon that it has left listening.
async fn processes_have_ended(process: &ServerProcess, proxy: &Proxy) -> String {
    let exit = process.exited().await;
    let has_left_daemon = exit.is_success() && proxy.pool.connect().await.is_ok();
    if !has_left_daemon {
        return format!("the server {exit}");
    }
    process.all_ended().await;
    "the server, which ran in the background, has ended".to_owned()
}
