//! The server runtime, with a Python program as the user's server.

#[cfg(target_os = "linux")]
mod background;
mod go_build;
mod proxying;
mod starting;

use fissile_environments::{REQUESTS_PER_POD_HEADER, Runtime};
use fissile_test_wait::until_true;
use serde_json::json;

use crate::support::{Host, Reply, request};

const APP: &str = include_str!("server/app.py");

/// Loads the host's file or folder `deployarchive`. The server's notes go in the host's working folder.
async fn load(host: &Host, command: &str, headers: &[(&str, &str)]) -> Reply {
    let body = json!({
        "filepath": host.path("deployarchive"), "functionName": command, "variables": {"NOTES": host.path("")},
    });
    host.send(request("POST", "/v3/specialize", headers, &body.to_string())).await
}

/// A host whose package has `app.py`, and which has loaded nothing yet.
async fn with_app(variables: &[(&str, &str)]) -> Host {
    let host = Host::start_with(Runtime::Server, false, variables).await;
    host.write(&[("deployarchive/app.py", APP)]);
    host
}

/// Stops its host with SIGTERM when it is dropped. SIGKILL would leave the server behind.
struct Serving(Host);

impl Serving {
    /// The app, with one slot.
    async fn app() -> Self {
        let host = Self(with_app(&[]).await);
        load(&host, "python3 app.py", &[(REQUESTS_PER_POD_HEADER, "1")]).await.ok();
        host
    }

    async fn noted(&self, name: &str) {
        until_true("the server's note", async || self.path(name).exists()).await;
    }

    fn terminate(&self) {
        let pid = self.process.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()));
        if let Some(pid) = pid {
            _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
        }
    }
}

impl std::ops::Deref for Serving {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.0
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.terminate();
        while matches!(self.0.process.try_wait(), Ok(None)) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}
