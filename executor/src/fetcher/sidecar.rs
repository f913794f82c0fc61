//! What a fetcher does in its pod: it loads and unloads functions, and remembers which it has.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fissile_storage::{ArchiveLoader, remove_wrapper};
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::timeout;

use super::error::RequestError;
use super::protocol::{FetcherState, InstanceRecord, LoadRequest, RuntimeCall, UnloadRequest};
use super::settings::Settings;
use super::{port_guard, volumes};
use crate::runtime_client::RuntimeAddress;

/// How long a request for the state may wait for the runtime to listen.
const LISTEN_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Sidecar {
    pub(super) settings: Settings,
    state: watch::Sender<FetcherState>,
    /// Whether the daemon has said that no router sends requests here any more.
    released: watch::Sender<bool>,
    port_guard_started: AtomicBool,
}

impl Sidecar {
    /// Takes up where an earlier run in this pod left off.
    pub(super) fn open(settings: Settings) -> Result<Arc<Self>, String> {
        let state = read_state(&settings.state_file)
            .map_err(|error| format!("can't read {}: {error}", settings.state_file.display()))?;
        let has_instances = !state.instances.is_empty();

        let sidecar = Arc::new(Self {
            settings,
            state: watch::Sender::new(state),
            released: watch::Sender::new(false),
            port_guard_started: AtomicBool::new(false),
        });
        if has_instances {
            sidecar.start_port_guard();
        }
        Ok(sidecar)
    }

    pub(super) async fn state(&self, wait_for_runtime: bool) -> FetcherState {
        let mut listening = false;
        if wait_for_runtime {
            listening = timeout(LISTEN_WAIT, self.runtime_address().wait_until_listening()).await.is_ok();
        }
        FetcherState { listening, tls: true, ..self.state.borrow().clone() }
    }

    pub(super) fn is_serving(&self) -> bool {
        let state = self.state.borrow();
        !state.runtime_ended && state.instances.values().any(|instance| instance.loaded)
    }

    pub(super) fn release(&self) {
        self.released.send_replace(true);
    }

    /// Returns once no request can be running.
    pub(super) async fn drained(&self) {
        let mut state = self.state.subscribe();
        let mut released = self.released.subscribe();
        tokio::select! {
            _ = state.wait_for(|state| state.runtime_ended || state.instances.is_empty()) => {}
            _ = released.wait_for(|released| *released) => {}
        }
    }

    /// A path in the shared volume, unless the pod can take no further function.
    pub(super) fn file_path(&self, name: &str) -> Result<PathBuf, RequestError> {
        let state = self.state.borrow();
        let has_room = self.settings.shared || state.instances.is_empty();
        if state.runtime_ended || !has_room {
            return Err(RequestError::new(
                StatusCode::CONFLICT,
                "this pod has already been given a function",
            ));
        }
        volumes::path_inside(&self.settings.files, name)
    }

    pub(super) async fn load(self: Arc<Self>, request: LoadRequest) -> Result<(), RequestError> {
        // The Tokio runtime has one thread, and nothing is awaited between this check and the
        // record below. So two loads can't both find the pod empty.
        let code_path = self.file_path(&request.file)?;
        let record = InstanceRecord { note: request.note.clone(), file: request.file.clone(), loaded: false };
        self.update_state(|state| {
            state.instances.insert(request.selector.clone(), record);
        })?;

        if let Err(error) = self.specialize(&request, &code_path).await {
            // A pod that isn't shared keeps the record, so that it is never given another function.
            if self.settings.shared {
                self.unload(UnloadRequest { selector: request.selector, call: None }).await?;
            }
            return Err(error);
        }

        self.start_port_guard();
        self.update_state(|state| {
            if let Some(record) = state.instances.get_mut(&request.selector) {
                record.loaded = true;
            }
        })?;
        Ok(())
    }

    /// Puts the function's files in place, and has the runtime load it.
    async fn specialize(&self, request: &LoadRequest, code_path: &Path) -> Result<(), RequestError> {
        volumes::write_files(&self.settings.secrets, &request.secrets)?;
        volumes::write_files(&self.settings.configs, &request.configs)?;

        if let Some(archive) = &request.archive {
            let loader = ArchiveLoader::default().with_egress(request.egress.clone());
            loader.lay_out(archive, code_path, request.keep_archive).await?;
        }
        if let Some(entry_point) = request.entry_point.clone() {
            let code_path = code_path.to_owned();
            let removal = tokio::task::spawn_blocking(move || remove_wrapper(&code_path, &entry_point));
            removal.await.map_err(io::Error::other)??;
        }

        self.call_runtime(&request.call).await
    }

    /// Does nothing in a pod that isn't shared, or if there is no such instance.
    pub(super) async fn unload(&self, request: UnloadRequest) -> Result<(), RequestError> {
        if !self.settings.shared {
            return Ok(());
        }
        let file = match self.state.borrow().instances.get(&request.selector) {
            Some(record) => record.file.clone(),
            None => return Ok(()),
        };

        if let Some(call) = &request.call {
            self.call_runtime(call).await?;
        }
        self.update_state(|state| {
            state.instances.remove(&request.selector);
        })?;

        for folder in [&self.settings.files, &self.settings.secrets, &self.settings.configs] {
            let path = volumes::path_inside(folder, &file)?;
            volumes::remove(path).await?;
        }
        Ok(())
    }

    async fn call_runtime(&self, call: &RuntimeCall) -> Result<(), RequestError> {
        let (content_type, body) = if call.body.is_null() {
            ("text/plain", String::new())
        } else {
            ("application/json", call.body.to_string())
        };
        let runtime = self.runtime_address();
        let outcome = runtime.post(&call.path, content_type, body, call.request_limit, &call.headers).await;
        outcome.map_err(|error| RequestError::new(StatusCode::BAD_GATEWAY, error.to_string()))?;
        Ok(())
    }

    fn runtime_address(&self) -> RuntimeAddress {
        RuntimeAddress::Tcp((Ipv4Addr::LOCALHOST, self.settings.runtime_port).into())
    }

    /// Changes the state and saves it. The file need only outlive this container, so it isn't synced.
    fn update_state(&self, change: impl FnOnce(&mut FetcherState)) -> io::Result<()> {
        self.state.send_modify(change);

        let content = serde_json::to_vec(&*self.state.borrow())?;
        let staged = self.settings.state_file.with_extension("new");
        fs::write(&staged, content)?;
        fs::rename(staged, &self.settings.state_file)
    }

    fn start_port_guard(self: &Arc<Self>) {
        let already_started = self.port_guard_started.swap(true, Ordering::Relaxed);
        if already_started {
            return;
        }

        let sidecar = self.clone();
        tokio::spawn(async move {
            let _socket = port_guard::take_when_free(sidecar.settings.runtime_port).await;
            _ = sidecar.update_state(|state| state.runtime_ended = true);
            // The task never ends, so that the socket keeps the port.
            std::future::pending::<()>().await;
        });
    }
}

fn read_state(file: &Path) -> io::Result<FetcherState> {
    match fs::read(file) {
        Ok(content) => Ok(serde_json::from_slice(&content)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(FetcherState::default()),
        Err(error) => Err(error),
    }
}
