//! What is known of one request, from which its access log line and its span are made.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use http::{Method, Response, Version, header, request::Parts};
use router_core::{RequestId, forward::ForwardError, service::Served};

use super::trace_context::SpanContext;
use crate::message::ticket;

/// nginx's status for a request whose caller left before there was a response.
pub(crate) const STATUS_CLIENT_CLOSED_REQUEST: u16 = 499;

pub(crate) struct RequestSummary {
    pub(super) arrived_at: jiff::Timestamp,
    pub(super) started: Instant,
    /// Set when the response has ended.
    pub(super) duration: Duration,
    pub(super) client: IpAddr,
    pub(super) method: Method,
    pub(super) hostname: String,
    /// Without the query, which may hold credentials, and without an invocation's ticket.
    pub(super) path: String,
    pub(super) version: Version,
    /// The router's own span when spans are exported, and otherwise the caller's.
    pub(super) span: Option<SpanContext>,
    pub(super) status: u16,
    pub(super) request_id: String,
    /// The route and the time held, if the request matched a route.
    pub(super) served: Option<Served>,
    pub(super) body_bytes: u64,
    /// Why the response was cut short.
    pub(super) error: Option<&'static str>,
}

impl RequestSummary {
    pub(super) fn new(request: &Parts, peer_address: SocketAddr, span: Option<SpanContext>) -> Self {
        let host_header = request.headers.get(header::HOST).and_then(|value| value.to_str().ok());
        let hostname = request.uri.host().or(host_header).unwrap_or_default();

        Self {
            arrived_at: jiff::Timestamp::now(),
            started: Instant::now(),
            duration: Duration::ZERO,
            client: peer_address.ip().to_canonical(),
            method: request.method.clone(),
            hostname: hostname.to_owned(),
            path: ticket::redact(request.uri.path()),
            version: request.version,
            span,
            status: STATUS_CLIENT_CLOSED_REQUEST,
            request_id: String::new(),
            served: None,
            body_bytes: 0,
            error: None,
        }
    }

    pub(crate) fn note_response_head<B>(&mut self, response: &mut Response<B>) {
        self.status = response.status().as_u16();
        self.served = response.extensions_mut().remove();

        let request_id = response.headers().get(RequestId::HEADER).and_then(|id| id.to_str().ok());
        self.request_id = request_id.unwrap_or_default().to_owned();
    }

    /// Notes how many more bytes of the response's body have gone by, or why no more will.
    pub(crate) fn note_body_progress(&mut self, progress: Result<usize, &ForwardError>) {
        match progress {
            Ok(bytes) => self.body_bytes += bytes as u64,
            Err(error) => {
                let (_component, reason) = error.blame();
                self.error = Some(reason);
            }
        }
    }
}
