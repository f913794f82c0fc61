//! Starts the daemon's binary, and plays a router on its feed.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::process::Stdio;

use fissile_control::home::Home;
use fissile_protocol::feed::feed_client::FeedClient;
use fissile_protocol::feed::{Endpoint, FunctionName, Load, Report, Subscription, Update, change::Kind};
use fissile_resources::{Archive, Condition, Environment, Function, Package, Resource, Store};
use fissile_test_wait::{soon, until};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub(crate) struct Daemon {
    pub(crate) child: Child,
    pub(crate) home: Home,
    pub(crate) store: Store,
    pub(crate) client: kube::Client,
    pub(crate) addresses: HashMap<String, String>,
    folder: tempfile::TempDir,
}

impl Daemon {
    pub(crate) async fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap()).await
    }

    pub(crate) async fn restart(mut self) -> Self {
        self.child.kill().await.unwrap();
        Self::start_in(self.folder).await
    }

    async fn start_in(folder: tempfile::TempDir) -> Self {
        fissile_storage::install_crypto();
        let home = Home::at(folder.path().join("a home"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_fissile-control"));
        for flag in ["--api-listen", "--feed-listen", "--metrics-listen"] {
            command.args([flag, "127.0.0.1:0"]);
        }
        command.env("FISSILE_HOME", home.path()).env("DAEMON_ONLY", "leaked").env_remove("RUST_LOG");
        command.env("FISSILE_SHARE", folder.path());
        let mut child = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut addresses = HashMap::new();
        while addresses.len() < 3 {
            let line = soon(log.next_line()).await.unwrap().expect("the daemon exited");
            eprintln!("{line}");
            let fields = line.split_once("listener=").and_then(|(_, rest)| rest.split_once(" address="));
            addresses.extend(fields.map(|(name, address)| (name.to_owned(), address.to_owned())));
        }
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("{line}");
            }
        });
        let kubeconfig = kube::config::Kubeconfig::read_from(home.kubeconfig()).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.proxy_url = None;
        let client = kube::Client::try_from(config).unwrap();
        Self { child, home, store: Store::kubernetes(client.clone()), client, addresses, folder }
    }

    /// A path beside the platform's folder, which goes away with it.
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Creates `env`, on the binary runtime unless `edit` says otherwise.
    pub(crate) async fn environment(&self, edit: impl FnOnce(&mut Environment)) {
        let mut environment = Environment::named("default", "env");
        environment.spec.version = 3;
        environment.spec.pool_size = 1;
        environment.spec.runtime.image = "fission/binary-env".into();
        edit(&mut environment);
        self.store.create(&environment).await.unwrap();
    }

    /// Creates a function in `env`, and a package of the same name.
    pub(crate) async fn function(&self, name: &str, code: &str, edit: impl FnOnce(&mut Function)) {
        let mut package = Package::named("default", name);
        package.spec.environment = fissile_resources::Reference::new("default", "env");
        package.spec.deployment = Archive::from_literal(code.as_bytes());
        self.store.create(&package).await.unwrap();
        let mut function = Function::named("default", name);
        function.spec.environment = package.spec.environment;
        let reference = &mut function.spec.package.package_ref;
        reference.namespace = "default".into();
        reference.name = name.into();
        function.spec.invoke_strategy.execution.executor_type = "poolmgr".into();
        edit(&mut function);
        self.store.create(&function).await.unwrap();
    }

    /// Waits for an object's `Ready` condition to have this reason.
    pub(crate) async fn ready<T: Resource>(&self, name: &str, reason: &str) -> Condition {
        until(&format!("{name} to be {reason}"), async || {
            let json = self.store.get::<T>("default", name).await.unwrap().to_json();
            let conditions: Vec<Condition> =
                serde_json::from_value(json["status"]["conditions"].clone()).unwrap_or_default();
            match Condition::find(&conditions, "Ready") {
                Some(ready) if ready.reason == reason => Ok(ready.clone()),
                other => Err(other.cloned()),
            }
        })
        .await
    }

    pub(crate) async fn connect(&self, token: &str) -> Result<Router, tonic::Status> {
        self.connect_with(token, None).await
    }

    pub(crate) async fn subscribe(&self, subscription: Subscription) -> Router {
        self.connect_with(&self.home.credentials().unwrap().feed_token, Some(subscription)).await.unwrap()
    }

    async fn connect_with(
        &self,
        token: &str,
        subscription: Option<Subscription>,
    ) -> Result<Router, tonic::Status> {
        let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", self.addresses["feed"]));
        let mut client = FeedClient::new(endpoint.unwrap().connect().await.unwrap());
        let (reports, outgoing) = mpsc::channel(16);
        reports
            .send(Report { router: uuid::Uuid::new_v4().to_string(), subscription, ..Report::default() })
            .await
            .unwrap();
        let mut request = tonic::Request::new(ReceiverStream::new(outgoing));
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        let updates = client.watch(request).await?.into_inner();
        Ok(Router { updates, reports, applied: 0, unread: VecDeque::new() })
    }

    pub(crate) async fn router(&self) -> Router {
        self.connect(&self.home.credentials().unwrap().feed_token).await.unwrap()
    }
}

pub(crate) struct Router {
    pub(crate) updates: tonic::Streaming<Update>,
    reports: mpsc::Sender<Report>,
    applied: u64,
    unread: VecDeque<Kind>,
}

impl Router {
    /// Reads one update and acknowledges it, which also keeps the stream alive.
    pub(crate) async fn update(&mut self) -> Update {
        let update = soon(self.updates.message()).await.unwrap().unwrap();
        self.applied += 1;
        assert_eq!(update.sequence, self.applied);
        self.report(Report::default()).await;
        update
    }

    /// Skips changes until one suits.
    pub(crate) async fn expect<T>(&mut self, mut pick: impl FnMut(Kind) -> Option<T>) -> T {
        soon(async {
            loop {
                while let Some(change) = self.unread.pop_front() {
                    if let Some(picked) = pick(change) {
                        return picked;
                    }
                }
                let update = self.update().await;
                self.unread = update.changes.into_iter().filter_map(|change| change.kind).collect();
            }
        })
        .await
    }

    pub(crate) async fn report(&self, report: Report) {
        self.reports.send(Report { applied: self.applied, ..report }).await.unwrap();
    }

    pub(crate) async fn hold(&self, function: &str, held: u32) {
        let function = Some(FunctionName { namespace: "default".into(), name: function.into() });
        self.report(Report { loads: vec![Load { function, held, ..Load::default() }], ..Report::default() })
            .await;
    }

    pub(crate) async fn cold_start(&mut self, function: &str) -> Endpoint {
        self.hold(function, 1).await;
        let new_endpoint = |kind| match kind {
            Kind::PutEndpoint(endpoint) => Some(endpoint),
            _ => None,
        };
        let endpoint = self.expect(new_endpoint).await;
        self.hold(function, 0).await;
        endpoint
    }
}

/// Sends `GET <path>` to `<ip>:<port>` or `unix:<path>`, and returns the body of a 200.
pub(crate) async fn get(address: &str, path: &str, selector: &str) -> Option<String> {
    async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: String) -> Option<String> {
        let mut reply = String::new();
        stream.write_all(request.as_bytes()).await.ok()?;
        soon(stream.read_to_string(&mut reply)).await.ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        head.contains(" 200 ").then(|| body.trim().to_owned())
    }
    let request = format!("GET {path} HTTP/1.0\r\nX-Fission-Function-Selector: {selector}\r\n\r\n");
    match address.strip_prefix("unix:") {
        Some(socket) => exchange(tokio::net::UnixStream::connect(socket).await.ok()?, request).await,
        None => exchange(tokio::net::TcpStream::connect(address).await.ok()?, request).await,
    }
}

pub(crate) async fn call(endpoint: &Endpoint) -> Option<String> {
    get(&endpoint.address, "/", &endpoint.selector).await
}
