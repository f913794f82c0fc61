//! An axum app that serves its own pages and hands everything else to a Fissile daemon's functions.
//!
//! usage: axum-example ADDR:PORT FEED_URL TOKEN_FILE

use std::{error::Error, net::SocketAddr};

use axum::{
    extract::{ConnectInfo, Request},
    middleware::map_request,
    routing::get,
};
use router_core::{Peer, Router, service::RouterService, watch::Watch};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Ok([address, feed, token_file]) = <[_; 3]>::try_from(Vec::from_iter(std::env::args().skip(1))) else {
        return Err("usage: axum-example ADDR:PORT FEED_URL TOKEN_FILE".into());
    };
    let router = Router::new();
    tokio::spawn(Watch::new(&feed, &std::fs::read_to_string(token_file)?)?.run(router.clone()));

    let app = axum::Router::new()
        .fallback_service(RouterService::new(router.clone()))
        .layer(map_request(name_the_caller))
        .route(
            "/status",
            get(async move || format!("ready: {}, held: {}\n", router.is_ready(), router.held())),
        );

    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening address={}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

/// Gives functions the caller's address in `X-Forwarded-For`.
async fn name_the_caller(ConnectInfo(caller): ConnectInfo<SocketAddr>, mut request: Request) -> Request {
    request.extensions_mut().insert(Peer::new(caller.ip()));
    request
}
