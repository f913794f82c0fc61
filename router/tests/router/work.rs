//! Plays the daemon's side of durable work, and makes the credentials that each listener wants.

use std::time::SystemTime;

use fissile_protocol::{
    credential::{Identity, TokenKey},
    feed::{Submission, WorkHeader, WorkReply, WorkRequest},
    scripted::WorkCall,
    signing::{self, Key, Service},
};

use crate::{harness::*, wire::*};

pub(crate) const ASYNC: &str = "X-Fission-Invoke-Mode: async\r\n";
pub(crate) const CALL_LISTEN: [&str; 2] = ["--call-listen", "127.0.0.1:0"];
pub(crate) const LOCATION: &str = "/_fissile/invocations/0123/the-ticket";

/// The token of the function `f`.
pub(crate) fn token() -> String {
    TokenKey::new(SECRET.as_bytes()).issue(Identity { namespace: "default", function: "f", uid: "uid" })
}

pub(crate) fn signed_for(service: Service, method: &str, target: &str, headers: &str, body: &str) -> String {
    let message = signing::SignedRequest { method, target, body_sha256: signing::digest(body.as_bytes()) };
    let signature = Key::new(SECRET.as_bytes(), service).sign(message, SystemTime::now());
    let signed = signature.headers().map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    request(method, target, &(signed + headers), body)
}

pub(crate) fn signed(method: &str, target: &str, headers: &str, body: &str) -> String {
    signed_for(Service::RouterInternal, method, target, headers, body)
}

/// As `name: value`, sorted.
pub(crate) fn lines(headers: &[WorkHeader]) -> Vec<String> {
    let line = |header: &WorkHeader| format!("{}: {}", header.name, str::from_utf8(&header.value).unwrap());
    let mut lines: Vec<_> = headers.iter().map(line).collect();
    lines.sort();
    lines
}

/// Answers with this status, a `Location` and the body `answer`, and returns what the router sent.
pub(crate) fn answer<T>(call: WorkCall<T>, status: u32) -> T {
    assert_eq!(call.request.metadata().get("authorization").unwrap(), "Bearer token");
    let headers = vec![WorkHeader { name: "location".into(), value: LOCATION.into() }];
    call.answer.send(Ok(WorkReply { status, headers, body: "answer".into() })).unwrap();
    call.request.into_inner()
}

impl Router {
    pub(crate) async fn send_to(&self, listener: &str, request: impl AsRef<[u8]>) -> Wire {
        let mut wire = Wire::to(self.listeners[listener]).await;
        wire.send(request).await;
        wire
    }

    pub(crate) async fn ask_at(&self, listener: &str, request: impl AsRef<[u8]>) -> Message {
        self.send_to(listener, request).await.message().await.expect("no response")
    }

    pub(crate) async fn next_submission(&mut self) -> WorkCall<Submission> {
        soon(self.feed.submission()).await.unwrap()
    }

    pub(crate) async fn next_relayed(&mut self) -> WorkCall<WorkRequest> {
        soon(self.feed.relayed_request()).await.unwrap()
    }

    /// Sends a request that must be submitted, and accepts it.
    pub(crate) async fn submit(
        &mut self,
        listener: &str,
        request: impl AsRef<[u8]>,
    ) -> (Submission, Message) {
        let mut wire = self.send_to(listener, request).await;
        let submission = answer(self.next_submission().await, 202);
        let reply = wire.message().await.unwrap();
        assert_eq!((reply.status(), reply.text()), (202, "answer"));
        (submission, reply)
    }

    /// Sends a request that must be relayed, and answers it.
    pub(crate) async fn relay(
        &mut self,
        listener: &str,
        request: impl AsRef<[u8]>,
    ) -> (WorkRequest, Message) {
        let mut wire = self.send_to(listener, request).await;
        let relayed = answer(self.next_relayed().await, 201);
        let reply = wire.message().await.unwrap();
        assert_eq!((reply.status(), reply.text()), (201, "answer"));
        (relayed, reply)
    }
}
