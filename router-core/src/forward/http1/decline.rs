//! Lets a full instance decline a request, so that the request waits in the router's queue and not
//! inside the instance, where its timeout would be running.
//!
//! An instance can be full when this router has a slot free: other routers call it too, and a
//! handler may run on after its response. The router offers a token with the request. A runtime
//! that has no slot answers 503 with that token, which it hides from the function, and ends the
//! response once it has room again. A body that is too large to keep is withheld until the runtime
//! has asked for it with `100 Continue`.

use std::{
    future::poll_fn,
    hash::{BuildHasher, RandomState},
    sync::{LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use fissile_http1::BodyDecoder;
use http::{HeaderMap, StatusCode};
use tokio::time::{sleep, timeout};

use super::exchange::Http1Exchange;
use crate::{
    admission::endpoint::Endpoint,
    forward::{
        abandoned, request::ForwardedRequest, request_body::RequestBody, transport::connection::Connection,
        upload::Upload,
    },
};

/// After this many, a request waits inside its instance, where no other router can overtake it.
const MAX_DECLINES: u8 = 20;
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// Random for each process, so that a function can't pass its own 503 off as a decline.
static TOKEN: LazyLock<String> = LazyLock::new(|| format!("{:016x}", RandomState::new().hash_one(())));

pub(super) fn can_be_offered<B>(request: &ForwardedRequest<'_, B>) -> bool {
    request.declines < MAX_DECLINES && !request.wants_upgrade
}

/// Adds the offer to a request's finished head, before its blank line.
pub(super) fn offer<B: RequestBody>(head: &mut Vec<u8>, upload: &mut Upload<B>) {
    head.truncate(head.len() - b"\r\n".len());
    if !upload.fits_in_one_batch() {
        upload.withhold_body();
        head.extend_from_slice(b"Expect: 100-continue\r\n");
    }
    head.extend_from_slice(b"X-Fissile-May-Decline: ");
    head.extend_from_slice(TOKEN.as_bytes());
    head.extend_from_slice(b"\r\n\r\n");
}

pub(super) fn is_declined(status: StatusCode, headers: &HeaderMap) -> bool {
    status == StatusCode::SERVICE_UNAVAILABLE
        && headers.get("x-fissile-declined").is_some_and(|token| *token == *TOKEN)
}

/// Keeps the slot until the instance has room, and reports an instance that never has.
pub(super) async fn keep_slot_until_room(exchange: Http1Exchange, decoder: BodyDecoder) {
    let Http1Exchange { mut connection, mut lease, deadline, .. } = exchange;

    // The count is `Relaxed` and pairs with nothing, since only reports read it.
    lease.endpoint.counters.declined.fetch_add(1, Relaxed);
    let _uncount_on_drop = scopeguard::guard(lease.endpoint.clone(), |endpoint| {
        endpoint.counters.declined.fetch_sub(1, Relaxed);
    });

    let room_or_withdrawal = async {
        tokio::select! {
            () = wait_for_room(&mut connection, decoder) => {}
            () = wait_for_withdrawal(&lease.endpoint) => {}
        }
    };
    if timeout(deadline.longest_silence(), room_or_withdrawal).await.is_err() {
        abandoned::report_stuck(&mut lease).await;
    }
}

/// The runtime ends the body of its 503 when it has room.
async fn wait_for_room(connection: &mut Connection, mut decoder: BodyDecoder) {
    if decoder.is_done() {
        // The response to a HEAD has no body whose end could be awaited.
        sleep(POLL_PERIOD).await;
    }
    while let Ok(Some(_)) = poll_fn(|cx| connection.poll_frame(&mut decoder, cx)).await {}
}

/// The daemon takes this router's slots away when it knows that another router's request fills the instance.
async fn wait_for_withdrawal(endpoint: &Endpoint) {
    while endpoint.slots.state().offers_slots() {
        sleep(POLL_PERIOD).await;
    }
}
