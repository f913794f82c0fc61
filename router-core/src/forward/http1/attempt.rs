//! Sends a request to one HTTP/1.1 instance, and waits for the head of its response.

use std::{future::poll_fn, sync::Arc};

use fissile_http1::{Malformed, ResponseHead};
use http::{Response, StatusCode};
use scopeguard::ScopeGuard;
use tokio::time::Instant;

use super::{
    decline,
    discard::NextPart,
    download::Http1Download,
    exchange::{Http1Exchange, UploadState},
    read_head::HeadError,
};
use crate::{
    admission::lease::{Lease, Outcome},
    forward::{
        deadline::Deadline,
        delivery::Delivery,
        encode,
        error::ForwardError,
        event_stream::{self, EventStream},
        request::{AttemptError, ForwardedRequest},
        request_body::RequestBody,
        response_body::ResponseBody,
        transport::{connect::connect, connection::Connection, pool::Pool},
        tunnel::Tunnel,
        upload::AnyUpload,
    },
    shared::headers::ROUTE_MISS,
};

/// Sends the request and reads the response's head.
///
/// The loop runs a second time, with a new connection, if a pooled one turns out to be dead.
pub(crate) async fn send<B: RequestBody>(
    pool: &Arc<Pool>,
    mut lease: Lease,
    request: &mut ForwardedRequest<'_, B>,
) -> Result<Response<ResponseBody>, AttemptError> {
    // A replay is the last try, so it doesn't risk a pooled connection that the instance is closing.
    let mut pooled = match request.delivery {
        Delivery::NeverSent => pool.take_http1(&lease.endpoint, request.attempt_started_at),
        _ => None,
    };

    loop {
        let is_pooled = pooled.is_some();
        let mut connection = match pooled.take() {
            Some(connection) => connection,
            None => match connect(&lease).await {
                Ok(socket) => {
                    request.attempt_started_at = Instant::now();
                    Connection::new(socket)
                }
                Err(error) => return Err(AttemptError::Unreachable(lease, error)),
            },
        };
        let AttemptSettings { deadline, may_decline } = AttemptSettings::new(&lease, request);
        write_head(&mut connection, &lease, request, may_decline);

        // A caller who leaves drops this future, but the instance works on. The guard keeps its slot.
        let method = &request.head.method;
        let mut guarded = scopeguard::guard(Http1Exchange::new(connection, lease, deadline), |exchange| {
            exchange.abandon(NextPart::Head(method.clone()), Some(pool.clone()));
        });
        let outcome = poll_fn(|cx| guarded.poll_response(&mut request.upload, method, cx)).await;
        let exchange = ScopeGuard::into_inner(guarded);
        request.upload.release_body();

        if let Ok(head) = &outcome
            && may_decline
            && decline::is_declined(head.status, &exchange.connection.response_headers)
            && request.upload.rewind()
        {
            let matched = exchange.lease.matched().clone();
            tokio::spawn(decline::keep_slot_until_room(exchange, head.body));
            return Err(AttemptError::Declined(matched));
        }

        // A request that has been written is sent again once at most.
        let is_unwritten = request.upload.is_unwritten();
        let may_send_again = is_unwritten || (request.may_replay && request.delivery == Delivery::NeverSent);
        if !is_unwritten {
            request.delivery = Delivery::MayHaveRun;
        }

        match outcome {
            Ok(head) => return build_response(head, exchange, request, pool).map_err(AttemptError::Fatal),
            // The instance may have closed an idle connection just as we used it.
            Err(HeadError::SilentClose(_)) if is_pooled && may_send_again && request.upload.rewind() => {
                lease = exchange.lease;
            }
            Err(HeadError::SilentClose(cause)) if is_unwritten => {
                return Err(AttemptError::Unreachable(exchange.lease, std::io::Error::other(cause)));
            }
            Err(HeadError::SilentClose(cause)) => {
                exchange.fail_after_silent_close();
                return Err(AttemptError::Fatal(ForwardError::Broken(cause)));
            }
            Err(HeadError::Other(error)) => {
                exchange.fail(&error, NextPart::Head(request.head.method.clone()));
                return Err(AttemptError::Fatal(error));
            }
        }
    }
}

/// What an attempt takes from its function's current settings.
struct AttemptSettings {
    deadline: Deadline,
    may_decline: bool,
}

impl AttemptSettings {
    fn new<B>(lease: &Lease, request: &ForwardedRequest<'_, B>) -> Self {
        let view = lease.matched().target_function().view();
        Self {
            deadline: Deadline::new(&view.spec, request.attempt_started_at),
            may_decline: view.spec.declines_when_full && decline::can_be_offered(request),
        }
    }
}

/// Puts the request's head in the connection's buffer.
fn write_head<B: RequestBody>(
    connection: &mut Connection,
    lease: &Lease,
    request: &mut ForwardedRequest<'_, B>,
    may_decline: bool,
) {
    let out = &mut connection.request_head;
    let edits = lease.edits(request.head, request.peer, request.id);
    encode::write_request_head(out, request.head, &edits, request.upload.framing(), request.wants_upgrade);
    if may_decline {
        decline::offer(out, &mut request.upload);
    }
}

/// Builds the caller's response, and decides who has the lease and the connection from here on.
fn build_response<B: RequestBody>(
    head: ResponseHead,
    mut exchange: Http1Exchange,
    request: &mut ForwardedRequest<'_, B>,
    pool: &Arc<Pool>,
) -> Result<Response<ResponseBody>, ForwardError> {
    if head.status == StatusCode::SWITCHING_PROTOCOLS && !request.wants_upgrade {
        exchange.lease.record(Outcome::Failed);
        return Err(ForwardError::Broken(Malformed::Invalid("status 101").into()));
    }
    request.record_answer(&mut exchange.lease, head.status);

    // The connection keeps the request's header map for its next response. A server in turn reuses a
    // response's map for its next request, so no map is allocated.
    let mut spare_headers = std::mem::take(&mut request.head.headers);
    spare_headers.clear();
    let mut headers = std::mem::replace(&mut exchange.connection.response_headers, spare_headers);
    // With a response's few headers, a scan is cheaper than hashing the name.
    if headers.keys().any(|name| name.as_str() == ROUTE_MISS) {
        headers.remove(ROUTE_MISS);
    }

    let buffered_bytes = exchange.connection.input.bytes.len() as u64;
    let body = if head.status == StatusCode::SWITCHING_PROTOCOLS {
        Tunnel::new(&headers, *exchange.connection, exchange.lease, exchange.deadline).hand_over(request.head)
    } else if head.body.remaining() == Some(buffered_bytes) {
        // The buffer holds exactly the whole body, so the slot is free before the caller has read a byte.
        let data = exchange.connection.input.bytes.split().freeze();
        if head.keep_alive && exchange.upload_state == UploadState::Sent {
            pool.put_http1(&exchange.lease.endpoint, exchange.connection, request.answered_at);
        }
        data.into()
    } else {
        let is_event_stream = event_stream::is_event_stream(&headers);
        exchange.deadline.note_response(is_event_stream, request.answered_at);
        let is_open_ended = head.body.remaining().is_none();
        let event_stream =
            (is_event_stream && is_open_ended).then(|| EventStream::begin(&mut exchange.lease));

        let unfinished_upload: Option<Box<dyn AnyUpload>> = match exchange.upload_state {
            UploadState::Sending => Some(Box::new(std::mem::take(&mut request.upload))),
            UploadState::Sent | UploadState::Refused => None,
        };
        let pool = head.keep_alive.then(|| pool.clone());
        ResponseBody::http1(Http1Download::new(exchange, head.body, unfinished_upload, pool), event_stream)
    };

    let mut response = Response::new(body);
    *response.status_mut() = head.status;
    *response.headers_mut() = headers;
    Ok(response)
}
