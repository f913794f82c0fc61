//! The real `fissile-router` binary between raw sockets: a scripted feed, mock instances and callers.

mod clients;
mod direct;
mod edge;
mod feed;
mod forwarding;
mod harness;
mod limits;
mod protocols;
mod retries;
mod streams;
mod wire;
