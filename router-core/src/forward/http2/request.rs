//! Makes the head of a request to an HTTP/2 instance.

use fissile_http1::encode::Framing;
use http::{HeaderValue, Request, Uri, header};

use crate::{
    admission::lease::Lease,
    edits::request_id::RequestId,
    forward::{
        error::BoxError, request::ForwardedRequest, request_body::RequestBody,
        transport::http2_connection::MAX_SHARING_HEAD_BYTES,
    },
    shared::headers::list_contains,
};

/// What HTTP/2 adds to each field when it measures a head.
const FIELD_OVERHEAD_BYTES: usize = 32;

pub(super) fn build_head<B: RequestBody>(
    lease: &Lease,
    request: &ForwardedRequest<'_, B>,
) -> Result<Request<()>, BoxError> {
    let edits = lease.edits(request.head, request.peer, request.id);

    let mut headers = edits.headers();
    // HTTP/2 carries the authority in the URI.
    headers.remove(header::HOST);
    // The server on the caller's side answers this when the body is first read.
    headers.remove(header::EXPECT);
    // `TE` is hop-by-hop, but gRPC servers require it.
    let mut te_values = request.head.headers.get_all(header::TE).iter();
    if te_values.any(|value| list_contains(value, b"trailers")) {
        headers.insert(header::TE, const { HeaderValue::from_static("trailers") });
    }
    if let Framing::Length(length @ 1..) = request.upload.framing() {
        headers.entry(header::CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    // This keeps it out of the header table, where it would push out the values that do repeat.
    if let Some(id) = headers.get_mut(RequestId::HEADER) {
        id.set_sensitive(true);
    }

    let mut uri = ["http://", &lease.endpoint.authority, edits.path()].concat();
    if let Some(query) = request.head.uri.query() {
        uri.extend(["?", query]);
    }

    let mut head = Request::new(());
    *head.method_mut() = request.head.method.clone();
    *head.uri_mut() = Uri::try_from(uri)?;
    *head.headers_mut() = headers;
    Ok(head)
}

pub(super) fn is_small_enough_to_share(head: &Request<()>) -> bool {
    let fields =
        head.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + FIELD_OVERHEAD_BYTES);
    let target = head.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + fields.sum::<usize>() <= MAX_SHARING_HEAD_BYTES
}
