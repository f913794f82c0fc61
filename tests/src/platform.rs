//! `fissile up`, for one test.

use std::{fs, net::SocketAddr, ops::Deref};

use reqwest::{Certificate, Client, Method, RequestBuilder, header::HeaderMap, redirect::Policy};
use serde_json::Value;

use crate::{DEADLINE, Process, Project, until};

const UP: &str = "up --listen 127.0.0.1:0 --internal-listen 127.0.0.1:0 --api-listen 127.0.0.1:0 \
                  --metrics-listen 127.0.0.1:0";

/// `fissile up` on free ports, in a [`Project`] whose methods it shares. Dropping it kills it.
#[derive(Debug)]
pub struct Platform {
    /// The `fissile up` process. It comes first so that it ends before its folder is removed.
    pub process: Process,
    project: Project,
    flags: String,
    listeners: Value,
    http: Client,
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    /// Its status code.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
}

impl Reply {
    /// Sends a request and reads the response.
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Self { status, headers, body: response.text().await.unwrap() }
    }

    /// The body as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl Deref for Platform {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Platform {
    /// Starts a platform, and waits until it is ready.
    pub async fn start() -> Self {
        Self::start_in(Project::default(), "").await
    }

    /// Starts one in this project, with more flags for `fissile up`.
    pub async fn start_in(project: Project, flags: &str) -> Self {
        let (process, listeners) = launch(&project, flags).await;
        let ca = Certificate::from_pem(&fs::read(project.home().join("ca.crt")).unwrap()).unwrap();
        let http = fissile_storage::http_client().no_proxy().redirect(Policy::none()).timeout(DEADLINE);
        let http = http.tls_certs_only([ca]).build().unwrap();
        Self { process, project, flags: flags.to_owned(), listeners, http }
    }

    /// Kills it if it still runs, and starts it again in the same folder, on new ports.
    pub async fn restart(&mut self) {
        self.process.kill();
        (self.process, self.listeners) = launch(&self.project, &self.flags).await;
    }

    /// As [`restart`](Self::restart), with these flags in place of its earlier ones.
    pub async fn restart_with(&mut self, flags: &str) {
        flags.clone_into(&mut self.flags);
        self.restart().await;
    }

    /// The command line that starts a platform with these flags, on free ports.
    pub fn up_command(&self, flags: &str) -> String {
        format!("{UP} {flags}")
    }

    /// The address of `router`, `internal`, `api` or `metrics`.
    pub fn address(&self, listener: &str) -> SocketAddr {
        self.listeners[listener].as_str().unwrap().parse().unwrap()
    }

    /// Starts a request to the router's public listener.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}{path}", self.address("router")))
    }

    /// Starts a request to the resource API, with its token.
    pub fn api(&self, method: Method, path: &str) -> RequestBuilder {
        let token = fs::read_to_string(self.home().join("token")).unwrap();
        self.http.request(method, format!("https://{}{path}", self.address("api"))).bearer_auth(token.trim())
    }

    /// Calls the router once.
    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    /// Calls the router until it answers 200 with this body.
    pub async fn serves(&self, path: &str, body: &str) {
        until(&format!("{path} to answer {body:?}"), async || match self.get(path).await {
            reply if reply.status == 200 && reply.body == body => Ok(()),
            reply => Err(reply),
        })
        .await;
    }

    /// The Prometheus metrics.
    pub async fn metrics(&self) -> String {
        Reply::of(self.http.get(format!("http://{}/metrics", self.address("metrics")))).await.body
    }
}

async fn launch(project: &Project, flags: &str) -> (Process, Value) {
    let record = project.home().join("listeners.json");
    // A killed platform leaves its own behind.
    let _ = fs::remove_file(&record);
    let mut process = project.spawn(&format!("{UP} {flags}"));
    let listeners = until("the platform to start", async || {
        assert_eq!(process.status(), None, "`fissile up` ended");
        serde_json::from_slice(&fs::read(&record).unwrap_or_default())
    })
    .await;
    (process, listeners)
}
