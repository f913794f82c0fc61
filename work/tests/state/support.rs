//! A daemon's state API, and requests to it.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use fissile_durable::{Clock, Name};
use fissile_resources::{Function, Resource};
use fissile_work::api::Caller;
use fissile_work::{Settings, Work, state};
use http::HeaderMap;
use serde_json::{Value, json};
use tower::ServiceExt;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Reply {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub(crate) fn version(&self) -> u64 {
        assert!(self.status < 300, "{self:?}");
        self.headers["x-fission-state-version"].to_str().unwrap().parse().unwrap()
    }

    /// Returns the cause.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.json()["code"].as_str()), (status, Some(code)), "{self:?}");
        self.json()["error"].as_str().unwrap().to_owned()
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    routes: axum::Router,
    caller: Caller,
}

impl Client {
    /// `line` is a method, and what follows `/v1/state`.
    pub(crate) async fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let (method, rest) = line.split_once(' ').unwrap_or((line, ""));
        let mut request = http::Request::builder().method(method).uri(format!("/v1/state{rest}"));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let request = request.extension(self.caller.clone()).body(Body::from(body.to_owned())).unwrap();
        let (head, body) = self.routes.clone().oneshot(request).await.unwrap().into_parts();
        let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub(crate) async fn ask(&self, line: &str) -> Reply {
        self.send(line, &[], "").await
    }

    pub(crate) async fn put(&self, key: &str, value: &str) -> Reply {
        self.send(&format!("PUT /{key}"), &[], value).await
    }

    pub(crate) async fn get(&self, key: &str) -> Option<String> {
        let reply = self.ask(&format!("GET /{key}")).await;
        if reply.status != 200 {
            reply.refused(404, "not_found");
            return None;
        }
        Some(reply.text)
    }
}

pub(crate) struct Daemon {
    pub(crate) work: Work,
    routes: axum::Router,
}

impl Daemon {
    pub(crate) fn start() -> Self {
        Self::with_settings(Settings::default())
    }

    pub(crate) fn with_settings(settings: Settings) -> Self {
        let clock = Clock::following_tokio("2030-01-01T00:00:00Z".parse().unwrap());
        let store = fissile_durable::Store::in_memory(clock).unwrap();
        Self::on(Work::new(store, fissile_resources::Store::in_memory(), settings))
    }

    pub(crate) fn on(work: Work) -> Self {
        Self { routes: state::routes(work.clone()), work }
    }

    /// Stops it, and starts one that has the same durable store, and no functions.
    pub(crate) fn lose_resources(self) -> Self {
        let resources = fissile_resources::Store::in_memory();
        Self::on(Work::new(self.work.store().clone(), resources, Settings::default()))
    }

    pub(crate) fn client(&self, caller: Caller) -> Client {
        Client { routes: self.routes.clone(), caller }
    }

    /// Creates a function of the namespace `shop` with this `spec.state`, and gives its client.
    pub(crate) async fn function(&self, name: &str, state: Value) -> Client {
        self.create(json!({"name": name, "namespace": "shop"}), state).await
    }

    pub(crate) async fn create(&self, metadata: Value, state: Value) -> Client {
        let spec = json!({
            "environment": {"name": "python"},
            "package": {"packageref": {"name": "code"}},
            "state": state,
        });
        let function = Function::from_json(&json!({"metadata": metadata, "spec": spec})).unwrap();
        self.work.resources().create(&function).await.unwrap();
        self.client(Caller::Function { namespace: function.namespace().into(), name: function.name().into() })
    }

    pub(crate) async fn set_state(&self, name: &str, state: Value) {
        let mut function: Function = self.work.resources().get("shop", name).await.unwrap();
        function.spec.state = serde_json::from_value(state).unwrap();
        self.work.resources().replace(&function).await.unwrap();
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.work.resources().delete::<Function>("shop", name).await.unwrap();
    }

    /// The keys that the store has for a keyspace of `shop`, once the daemon has nothing left to do.
    pub(crate) async fn stored_keys(&self, keyspace: &str) -> Vec<String> {
        settle().await;
        let name = Name::new("shop", &format!("state/{keyspace}"));
        self.work.store().keys(&name, "", None, 100).await.unwrap()
    }
}

/// A paused clock moves only when every task waits for it.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}
