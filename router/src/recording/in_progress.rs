//! The recording of one request and its response, while they are under way.

use std::time::Instant;

use fissile_protocol::feed::{self, Content, Header};
use http::{HeaderMap, Response, request::Parts};
use http_body::Body;
use router_core::{Match, Peer, request_host};
use tokio::sync::mpsc;

use super::markers;
use crate::{
    message::{BodyCapture, IncomingBody, SharedBodyCapture},
    telemetry::STATUS_CLIENT_CLOSED_REQUEST,
};

pub(crate) struct Recording {
    /// What the daemon will get. The bodies are added at the end.
    message: feed::Exchange,
    started: Instant,
    request_body: SharedBodyCapture,
    pub(crate) response_body: BodyCapture,
    /// Room in the queue to the daemon, reserved at the start so that finishing never waits or fails.
    queue_permit: mpsc::OwnedPermit<feed::Exchange>,
}

impl Recording {
    pub(super) fn begin(
        matched: &Match,
        request: &mut Parts,
        body: &mut IncomingBody,
        peer: &Peer,
        queue_permit: mpsc::OwnedPermit<feed::Exchange>,
    ) -> Self {
        // A replay's forwarding headers are trusted, so forged ones must not be recorded.
        markers::remove_headers(&mut request.headers, |name| peer.forges(name));

        let function = matched.function();
        let message = feed::Exchange {
            id: format!("REQ{:032x}", fastrand::u128(..)),
            arrived_micros: jiff::Timestamp::now().as_microsecond(),
            function: Some(feed::FunctionName {
                namespace: function.namespace().into(),
                name: function.unqualified_name().into(),
            }),
            version: function.qualifier().unwrap_or_default().into(),
            route: matched.route_id().into(),
            method: request.method.to_string(),
            host: request_host(request).into(),
            target: request.uri.path_and_query().map_or("/", |target| target.as_str()).into(),
            request: Some(content_with_headers(&request.headers)),
            status: STATUS_CLIENT_CLOSED_REQUEST.into(),
            ..Default::default()
        };
        // The id is set after the headers are copied, so that the recording shows what the caller sent.
        markers::set_recording_id(&mut request.headers, &message.id);

        Self {
            message,
            request_body: body.capture(),
            started: Instant::now(),
            response_body: BodyCapture::default(),
            queue_permit,
        }
    }

    pub(crate) fn note_response_head(&mut self, response: &mut Response<impl Body>) {
        self.message.status = response.status().as_u16().into();
        self.message.response = Some(content_with_headers(response.headers()));
        // An empty body may never be polled.
        self.response_body.has_ended = response.body().is_end_stream();
        markers::set_recording_id(response.headers_mut(), &self.message.id);
    }

    /// Queues the recording for the daemon, with as much of the two bodies as has gone by.
    pub(crate) fn finish(self) {
        let Self { mut message, started, request_body, response_body, queue_permit } = self;
        message.duration_micros = started.elapsed().as_micros() as u64;

        let request_body = std::mem::take(&mut *request_body.lock());
        request_body.move_into(message.request.get_or_insert_default());
        response_body.move_into(message.response.get_or_insert_default());
        queue_permit.send(message);
    }
}

fn content_with_headers(headers: &HeaderMap) -> Content {
    let headers =
        headers.iter().map(|(name, value)| Header { name: name.to_string(), value: value.as_bytes().into() });
    Content { headers: headers.collect(), ..Default::default() }
}
