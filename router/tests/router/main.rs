//! The real `fissile-router` binary between raw sockets: a scripted feed, mock instances and callers.

mod abandoned;
mod aliases;
mod blame;
mod calls;
mod clients;
mod closing_streams;
mod cut_off;
mod fast_path;
mod feed;
mod forged_headers;
mod forwarding;
mod harness;
mod http1;
mod http2;
mod limits;
mod login_limit;
mod metrics;
mod protocols;
mod request_handling;
mod retries;
mod streams;
mod wire;
