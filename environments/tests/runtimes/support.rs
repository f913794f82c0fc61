//! A running host, and a client for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bytes::Bytes;
use fissile_environments::{InstalledRuntime, Installer, Runtime, default_cache_dir};
use fissile_test_wait::{soon, until_true};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;

pub(crate) const SCRIPTED: [Runtime; 3] = [Runtime::Python, Runtime::Node, Runtime::Binary];
pub(crate) const INTERPRETED: [Runtime; 2] = [Runtime::Python, Runtime::Node];

pub(crate) async fn installed(runtime: Runtime) -> &'static InstalledRuntime {
    static INSTALLED: [OnceCell<InstalledRuntime>; 7] = [const { OnceCell::const_new() }; 7];
    let install = || async {
        let installer = Installer::new(default_cache_dir().unwrap())
            .with_program(Runtime::Binary, env!("CARGO_BIN_EXE_fissile-binary-env"))
            .with_program(Runtime::Server, env!("CARGO_BIN_EXE_fissile-server-env"));
        installer.install(runtime, |line| eprintln!("{line}")).await.unwrap_or_else(|error| panic!("{error}"))
    };
    INSTALLED[runtime as usize].get_or_init(install).await
}

pub(crate) fn write_files(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let file = folder.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
}

/// The source of a function that answers with this text.
pub(crate) fn saying(runtime: Runtime, text: &str) -> String {
    match runtime {
        Runtime::Python => format!("def main():\n    return '{text}'\n"),
        Runtime::Node => format!("module.exports = async () => ({{\n  status: 200, body: '{text}' }});\n"),
        _ => format!("#!/bin/sh\nprintf '{text}'\n"),
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Reply {
    pub(crate) async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&soon(body.collect()).await.unwrap().to_bytes()).into_owned();
        Self { status: head.status.as_u16(), headers: head.headers, text }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert!(self.status < 300, "{self:?}");
        self.text
    }

    #[track_caller]
    pub(crate) fn failure(self, expected: &[&str]) -> String {
        assert_eq!(self.status, 500, "{self:?}");
        for part in expected {
            assert!(self.text.contains(part), "no {part:?} in:\n{}", self.text);
        }
        self.text
    }
}

pub(crate) fn request(
    method: &str,
    target: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Request<Full<Bytes>> {
    let mut builder = Request::builder().method(method).uri(target).header("host", "function.test");
    for &(name, value) in headers {
        builder = builder.header(name, value);
    }
    builder.body(body.to_owned().into()).unwrap()
}

pub(crate) struct Host {
    pub(crate) process: Child,
    folder: TempDir,
}

impl Host {
    pub(crate) async fn start(runtime: Runtime) -> Self {
        Self::start_with(runtime, false, &[]).await
    }

    pub(crate) async fn start_many(runtime: Runtime) -> Self {
        Self::start_with(runtime, true, &[]).await
    }

    pub(crate) async fn start_with(runtime: Runtime, many: bool, env: &[(&str, &str)]) -> Self {
        let mut host = Self::spawn(runtime, many, env).await;
        until_true("the host to listen", async || {
            assert!(host.process.try_wait().unwrap().is_none(), "{}", host.log());
            UnixStream::connect(host.path("socket")).await.is_ok()
        })
        .await;
        host
    }

    pub(crate) async fn spawn(runtime: Runtime, many: bool, env: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let launch = installed(runtime).await.launch(&folder.path().join("socket"));
        let mut command = Command::from(if many { launch.many_functions() } else { launch }.command());
        let log = fs::File::create(folder.path().join("log")).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).current_dir(folder.path());
        command.env("USERFUNCVOL", folder.path()).env("TMPDIR", folder.path()).envs(env.iter().copied());
        Self { process: command.kill_on_drop(true).spawn().unwrap(), folder }
    }

    /// A host with this single file loaded.
    pub(crate) async fn running(runtime: Runtime, source: &str) -> Self {
        let host = Self::start(runtime).await;
        host.load_file(source, "").await.ok();
        host
    }

    /// A file in the host's working folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, files: &[(&str, &str)]) {
        write_files(self.folder.path(), files);
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub(crate) async fn load_file(&self, source: &str, entry_point: &str) -> Reply {
        self.write(&[("deployarchive", source)]);
        self.load(&self.path("deployarchive"), entry_point, "").await
    }

    pub(crate) async fn load_folder(
        &self,
        files: &[(&str, &str)],
        entry_point: &str,
        selector: &str,
    ) -> Reply {
        let folder = tempfile::tempdir_in(self.folder.path()).unwrap().keep();
        write_files(&folder, files);
        self.load(&folder, entry_point, selector).await
    }

    pub(crate) async fn load(&self, package: &Path, entry_point: &str, selector: &str) -> Reply {
        let load_request = json!({
            "filepath": package, "functionName": entry_point, "url": "", "selector": selector,
            "FunctionMetadata": {"name": "f", "uid": "the-uid", "creationTimestamp": null}, "envVersion": 3,
        });
        self.post_json("/v2/specialize", &load_request).await
    }

    pub(crate) async fn post_json(&self, target: &str, body: &Value) -> Reply {
        self.send(request("POST", target, &[("content-type", "application/json")], &body.to_string())).await
    }

    pub(crate) async fn get(&self, target: &str) -> Reply {
        self.send(request("GET", target, &[], "")).await
    }

    pub(crate) async fn select(&self, selector: &str) -> Reply {
        self.send(request("GET", "/", &[("x-fission-function-selector", selector)], "")).await
    }

    pub(crate) async fn send(&self, request: Request<Full<Bytes>>) -> Reply {
        Reply::read(self.open(request).await).await
    }

    pub(crate) async fn open(&self, request: Request<Full<Bytes>>) -> Response<Incoming> {
        soon(self.client().await.send_request(request))
            .await
            .unwrap_or_else(|error| panic!("{error}: {}", self.log()))
    }

    pub(crate) async fn client(&self) -> SendRequest<Full<Bytes>> {
        let stream = TokioIo::new(self.connect().await);
        let (client, connection) =
            http1::Builder::new().title_case_headers(true).handshake(stream).await.unwrap();
        tokio::spawn(connection.with_upgrades());
        client
    }

    pub(crate) async fn connect(&self) -> UnixStream {
        UnixStream::connect(self.path("socket")).await.unwrap()
    }

    /// Sends these bytes, and reads until the host closes the connection.
    pub(crate) async fn raw(&self, bytes: &str) -> String {
        let mut stream = self.connect().await;
        let mut reply = String::new();
        soon(stream.write_all(bytes.as_bytes())).await.unwrap();
        soon(stream.read_to_string(&mut reply)).await.unwrap();
        reply
    }
}
