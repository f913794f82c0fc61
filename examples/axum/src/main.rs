//! An axum app that serves its own pages and hands everything else to a Fissile daemon's functions.
//!
//! usage: axum-example ADDR:PORT FEED_URL TOKEN_FILE

use std::{error::Error, net::SocketAddr};

use axum::{
    extract::{ConnectInfo, Request},
    middleware::map_request,
    routing::get,
};
use router_core::{Peer, Router, access::AccessLayer, service::RouterService, watch::Watch};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, feed_url, token_file] = &arguments[..] else {
        return Err("usage: axum-example ADDR:PORT FEED_URL TOKEN_FILE".into());
    };

    // Policies fetch identity providers' keys over TLS.
    #[allow(deprecated, reason = "ring builds quickly, and without cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let router = Router::new();
    let token = std::fs::read_to_string(token_file)?;
    let watch = Watch::new(feed_url, &token)?;
    tokio::spawn(watch.run(router.clone()));

    let functions = RouterService::new(router.clone());
    let policies = AccessLayer::new(router.clone());
    let status_page = get(async move || format!("ready: {}, held: {}\n", router.is_ready(), router.held()));
    let app = axum::Router::new()
        .fallback_service(functions)
        .layer(policies)
        .layer(map_request(add_peer))
        .route("/status", status_page);

    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening address={}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

/// Gives the caller's address to policies, and to functions in `X-Forwarded-For`.
async fn add_peer(ConnectInfo(caller): ConnectInfo<SocketAddr>, mut request: Request) -> Request {
    request.extensions_mut().insert(Peer::new(caller.ip()));
    request
}
