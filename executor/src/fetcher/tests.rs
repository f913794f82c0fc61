//! A real fetcher and its client, beside a runtime that records its calls.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use fissile_resources::{Archive, ByteString};
use fissile_storage::{ArchiveFile, ArchiveStore, archive_url};
use fissile_test_wait::soon;
use futures_util::{FutureExt, TryStreamExt};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::protocol::FetcherState;
use super::settings::Settings;
use super::sidecar::Sidecar;
use super::signing::{SIGNATURE_HEADER, Signer, Verifier};
use super::{Error, FetcherClient, FetcherConnector, LoadRequest, RuntimeCall, UnloadRequest, server};

struct TestPod {
    folder: TempDir,
    archives: ArchiveStore,
    connector: FetcherConnector,
    address: SocketAddr,
    sidecar: Arc<Sidecar>,
    calls: Arc<Mutex<Vec<String>>>,
    runtime: JoinHandle<()>,
}

impl TestPod {
    async fn new(shared: bool) -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["userfunc", "secrets", "configs"] {
            std::fs::create_dir(folder.path().join(name)).unwrap();
        }
        let archives = ArchiveStore::folder(folder.path().join("archives")).await.unwrap();
        let connector = FetcherConnector::new(b"secret", archives.clone().into()).unwrap();
        let calls = Arc::<Mutex<Vec<String>>>::default();
        let record = calls.clone();
        let app = axum::Router::new().fallback(async move |request: Request| {
            record.lock().push(request.uri().path().into());
            if let Some(file_name) = request.headers().get("x-fissile-file-name") {
                record.lock().push(file_name.to_str().unwrap().into());
            }
            if request.uri() == "/broken" {
                Err((StatusCode::INTERNAL_SERVER_ERROR, "SyntaxError"))
            } else {
                Ok(())
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let runtime = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        let (address, sidecar) = start_fetcher(&folder, &connector, shared, port).await;
        Self { folder, archives, connector, address, sidecar, calls, runtime }
    }

    fn fetcher(&self) -> FetcherClient {
        self.connector.client(self.address, "team", "pod")
    }

    fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.folder.path().join(path)).ok()
    }

    async fn status(&self, path: &str) -> u16 {
        let http = fissile_storage::http_client().no_proxy().build().unwrap();
        http.get(format!("http://{}{path}", self.address)).send().await.unwrap().status().as_u16()
    }
}

async fn start_fetcher(
    folder: &TempDir,
    connector: &FetcherConnector,
    shared: bool,
    port: u16,
) -> (SocketAddr, Arc<Sidecar>) {
    let settings = Settings {
        verifier: Verifier::new(&connector.public_key(), "pod".into()).unwrap(),
        shared,
        files: folder.path().join("userfunc"),
        secrets: folder.path().join("secrets"),
        configs: folder.path().join("configs"),
        state_file: folder.path().join("state.json"),
        runtime_port: port,
    };
    let sidecar = Sidecar::open(settings).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let certificate = connector.certificate("team");
    let tls = super::tls::acceptor(&certificate.pem, &certificate.key_pem).unwrap();
    tokio::spawn(server::serve(listener, tls, sidecar.clone()));
    (address, sidecar)
}

fn load_request(name: &str, path: &str) -> LoadRequest {
    LoadRequest {
        selector: name.into(),
        note: json!(name),
        file: name.into(),
        archive: Some(Archive::from_literal(b"code")),
        secrets: [(format!("{name}/key"), ByteString(b"hush".into()))].into(),
        call: RuntimeCall { path: path.into(), body: json!({}), ..RuntimeCall::default() },
        ..LoadRequest::default()
    }
}

#[tokio::test]
async fn it_loads_one_function_and_remembers_it_across_a_restart() {
    let pod = TestPod::new(false).await;
    assert!(pod.fetcher().state(true).await.unwrap().listening);
    assert_eq!((pod.status("/readyz").await, pod.status("/drained").await), (503, 200));
    pod.fetcher().load(load_request("one", "/v2/specialize")).await.unwrap();
    assert_eq!(
        (pod.read("userfunc/one").unwrap(), pod.read("secrets/one/key").unwrap()),
        ("code".into(), "hush".into())
    );
    for path in ["/readyz", "/wsevent/start", "/wsevent/end"] {
        assert_eq!(pod.status(path).await, 200);
    }

    let (restarted, _) =
        start_fetcher(&pod.folder, &pod.connector, false, pod.sidecar.settings.runtime_port).await;
    for fetcher in [pod.fetcher(), pod.connector.client(restarted, "team", "pod")] {
        let refusal = fetcher.load(load_request("two", "/v2/specialize")).await.unwrap_err();
        assert_eq!(refusal.to_string(), "this pod has already been given a function");
        let instance = &fetcher.state(false).await.unwrap().instances["one"];
        assert_eq!((&instance.note, instance.loaded), (&json!("one"), true));
    }
    assert_eq!((pod.read("secrets/two/key"), pod.calls.lock().len()), (None, 1));

    assert_eq!(pod.sidecar.drained().now_or_never(), None);
    pod.fetcher().release().await.unwrap();
    assert_eq!(pod.status("/drained").await, 200);
}

#[tokio::test]
async fn a_loads_headers_reach_the_runtime() {
    let pod = TestPod::new(false).await;
    let mut request = load_request("one", "/specialize");
    request.call.headers.insert("x-fissile-file-name".into(), "hello.py".into());
    pod.fetcher().load(request).await.unwrap();
    assert_eq!(*pod.calls.lock(), ["/specialize", "hello.py"]);
}

#[tokio::test]
async fn a_failed_load_gives_its_cause_and_spoils_the_pod() {
    let pod = TestPod::new(false).await;
    assert_eq!(
        pod.fetcher().load(load_request("one", "/broken")).await.unwrap_err().to_string(),
        "SyntaxError"
    );
    assert!(!pod.fetcher().state(false).await.unwrap().instances["one"].loaded);
    assert!(pod.fetcher().load(load_request("two", "/v2/specialize")).await.is_err());
}

#[tokio::test]
async fn it_obeys_only_requests_signed_for_its_pod() {
    let pod = TestPod::new(false).await;
    let stranger = FetcherConnector::new(b"guess", Default::default()).unwrap();
    let for_another = pod.connector.client(pod.address, "team", "another");
    for refusal in [
        stranger.client(pod.address, "team", "pod").release().await.unwrap_err(),
        for_another.load(load_request("one", "/v2/specialize")).await.unwrap_err(),
    ] {
        assert_eq!(refusal.to_string(), "this order is not signed for this pod");
    }
    assert_eq!(pod.status("/v1/state").await, 401);

    let signature =
        Signer::new(b"secret").sign("pod", "POST", "/v1/load", fissile_storage::Digest::of(b"{}"));
    let http = fissile_storage::http_client().no_proxy().build().unwrap();
    for (path, body) in [("/v1/load", r#"{"file": "other"}"#), ("/v1/release", "{}")] {
        let request = http
            .post(format!("http://{}{path}", pod.address))
            .header(SIGNATURE_HEADER, &signature)
            .body(body);
        assert_eq!(request.send().await.unwrap().status(), 401);
    }
    assert!(pod.calls.lock().is_empty());
}

#[tokio::test]
async fn a_shared_host_loads_and_unloads_many() {
    let pod = TestPod::new(true).await;
    pod.fetcher().load(load_request("one", "/v2/specialize")).await.unwrap();
    pod.fetcher().load(load_request("bad", "/broken")).await.unwrap_err();
    pod.fetcher().load(load_request("../out", "/v2/specialize")).await.unwrap_err();
    pod.fetcher().load(load_request("two", "/v2/specialize")).await.unwrap();
    pod.fetcher().unload(&UnloadRequest { selector: "one".into(), call: None }).await.unwrap();
    assert_eq!(pod.fetcher().state(false).await.unwrap().instances.into_keys().collect::<Vec<_>>(), ["two"]);
    let left =
        ["userfunc/one", "secrets/one/key", "userfunc/bad", "out", "userfunc/two"].map(|path| pod.read(path));
    assert_eq!(left, [None, None, None, None, Some("code".into())]);
}

#[tokio::test]
async fn a_runtime_that_has_ended_cannot_listen_again() {
    let pod = TestPod::new(false).await;
    pod.fetcher().load(load_request("one", "/v2/specialize")).await.unwrap();
    pod.runtime.abort();
    soon(pod.sidecar.drained()).await;
    assert!(pod.fetcher().state(false).await.unwrap().runtime_ended);
    assert_eq!(pod.status("/readyz").await, 503);
    let address = ("127.0.0.1", pod.sidecar.settings.runtime_port);
    assert_eq!(TcpListener::bind(address).await.unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
    assert!(tokio::net::TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn a_stored_zip_goes_in_and_a_folder_comes_back() {
    let pod = TestPod::new(false).await;
    let source = TempDir::new().unwrap();
    std::fs::write(source.path().join("main.py"), "pass").unwrap();
    let digest = pod.archives.put_file(ArchiveFile::folder(source.path()).unwrap().path()).await.unwrap();
    let archive = Archive { url: archive_url(digest), ..Archive::default() };

    pod.fetcher().put("source", &archive, false).await.unwrap();
    assert_eq!(pod.read("userfunc/source/main.py").unwrap(), "pass");
    let back: Vec<_> = pod.fetcher().get("source").await.unwrap().try_collect().await.unwrap();
    assert_eq!(fissile_storage::Digest::of(&back.concat()), digest);
    pod.fetcher().remove("source").await.unwrap();
    assert!(matches!(pod.fetcher().get("source").await, Err(Error::Archive(_))));
}

#[tokio::test]
async fn neither_secrets_nor_code_can_be_read_on_the_way() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let pod = TestPod::new(false).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let fetcher = pod.connector.client(relay.local_addr().unwrap(), "team", "pod");
    let sent = Arc::<Mutex<Vec<u8>>>::default();
    let record = sent.clone();
    let address = pod.address;
    tokio::spawn(async move {
        loop {
            let (mut from_daemon, mut to_daemon) = relay.accept().await.unwrap().0.into_split();
            let (mut from_pod, mut to_pod) =
                tokio::net::TcpStream::connect(address).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_pod, &mut to_daemon).await });
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = from_daemon.read(&mut buffer).await {
                record.lock().extend(&buffer[..length]);
                _ = to_pod.write_all(&buffer[..length]).await;
            }
        }
    });

    let source = pod.folder.path().join("source");
    std::fs::write(&source, "private code").unwrap();
    let archive =
        Archive { url: archive_url(pod.archives.put_file(&source).await.unwrap()), ..Archive::default() };
    fetcher
        .load(LoadRequest { archive: Some(archive), ..load_request("one", "/v2/specialize") })
        .await
        .unwrap();
    assert_eq!(pod.read("secrets/one/key").unwrap(), "hush");
    assert_eq!(pod.read("userfunc/one").unwrap(), "private code");
    let sent = String::from_utf8_lossy(&sent.lock()).into_owned();
    let secret = json!(ByteString(b"hush".into())).to_string();
    assert!(!sent.is_empty() && !sent.contains(&secret) && !sent.contains("private code"), "{sent}");
}

#[tokio::test]
async fn secrets_do_not_go_to_a_fetcher_with_the_certificate_of_another_namespace() {
    let pod = TestPod::new(false).await;
    let fetcher = pod.connector.client(pod.address, "other-team", "pod");
    let refusal = fetcher.load(load_request("one", "/v2/specialize")).await.unwrap_err().to_string();
    assert!(refusal.contains("invalid peer certificate"), "{refusal}");
    assert_eq!(pod.read("secrets/one/key"), None);
}

#[tokio::test]
async fn a_zip_loses_its_wrapping_folder_unless_the_entry_point_names_it() {
    let pod = TestPod::new(true).await;
    let source = TempDir::new().unwrap();
    std::fs::create_dir(source.path().join("app")).unwrap();
    std::fs::write(source.path().join("app/hello.py"), "pass").unwrap();
    let zip = ArchiveFile::folder(source.path()).unwrap();
    let stored = Archive::from_url(&archive_url(pod.archives.put_file(zip.path()).await.unwrap()), "");
    let literal = Archive::from_literal(&std::fs::read(zip.path()).unwrap());
    for (name, archive, entry_point, file) in [
        ("stored", &stored, "hello.main", "userfunc/stored/hello.py"),
        ("literal", &literal, "hello.main", "userfunc/literal/hello.py"),
        ("named", &stored, "app.hello.main", "userfunc/named/app/hello.py"),
    ] {
        let load = LoadRequest {
            archive: Some(archive.clone()),
            entry_point: Some(entry_point.into()),
            ..load_request(name, "/v2/specialize")
        };
        pod.fetcher().load(load).await.unwrap();
        assert_eq!(pod.read(file).as_deref(), Some("pass"), "{name}");
    }
}

#[test]
fn the_state_keeps_the_field_names_that_running_pods_use() {
    let instance = json!({"note": "hello", "file": "code", "loaded": true});
    let wire = json!({"listening": true, "tls": true, "lost": true, "tenants": {"one": instance}});
    let state: FetcherState = serde_json::from_value(wire.clone()).unwrap();
    assert_eq!(json!(state), wire);
}
