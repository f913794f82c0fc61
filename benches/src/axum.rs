//! One axum proxy in two forms: with router-core's tower service, and with hyper-util's client in its place.
//!
//! Both add the same headers, and run on one thread.

use std::{error::Error, net::SocketAddr};

use axum::{
    body::Body,
    extract::{ConnectInfo, Request, State},
    middleware::map_request,
    response::Response,
};
use clap::Parser;
use http::{HeaderValue, StatusCode, Uri, header};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use router_core::{
    Change, EndpointSpec, FunctionName, FunctionSpec, Peer, RouteSpec, Router, service::RouterService,
};

const UID: &str = "c8b70026-2bec-4a81-a6f0-9a009f53ca5c";
const RESOURCE_VERSION: &str = "10136";

#[derive(Parser)]
struct AxumArgs {
    listen: SocketAddr,
    backend: SocketAddr,
    /// Leave router-core out
    #[arg(long)]
    plain: bool,
}

#[derive(Clone)]
struct PlainProxy {
    client: Client<HttpConnector, Body>,
    backend: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let args = AxumArgs::parse();
    let app = if args.plain { plain_app(args.backend) } else { app_with_router_core(args.backend) };
    let listener = tokio::net::TcpListener::bind(args.listen).await?;
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

fn app_with_router_core(backend: SocketAddr) -> axum::Router {
    let name = FunctionName::new("default", "hello");
    let mut function = FunctionSpec::new(name.clone());
    function.uid = UID.into();
    function.resource_version = RESOURCE_VERSION.into();

    let mut endpoint = EndpointSpec::new("hello-1", name.clone(), backend);
    endpoint.slots = u32::MAX;

    let router = Router::new();
    router.replace([
        Change::PutFunction(function),
        Change::PutEndpoint(endpoint),
        Change::PutRoute(RouteSpec::new("bench", "/bench", name)),
    ]);
    let service = RouterService::new(router.clone());
    tokio::spawn(async move {
        loop {
            router.next_report().await;
        }
    });
    axum::Router::new().fallback_service(service).layer(map_request(add_peer))
}

async fn add_peer(ConnectInfo(caller): ConnectInfo<SocketAddr>, mut request: Request) -> Request {
    request.extensions_mut().insert(Peer::new(caller.ip()));
    request
}

fn plain_app(backend: SocketAddr) -> axum::Router {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    axum::Router::new().fallback(forward).with_state(PlainProxy { client, backend })
}

async fn forward(
    State(proxy): State<PlainProxy>,
    ConnectInfo(caller): ConnectInfo<SocketAddr>,
    request: Request,
) -> Result<Response, StatusCode> {
    try_forward(&proxy, caller, request).await.map_err(|_| StatusCode::BAD_GATEWAY)
}

async fn try_forward(
    proxy: &PlainProxy,
    caller: SocketAddr,
    mut request: Request,
) -> Result<Response, Box<dyn Error>> {
    let id = HeaderValue::try_from(format!("{:036x}", fastrand::u128(..)))?;
    let full_url = HeaderValue::try_from(request.uri().to_string())?;
    *request.uri_mut() = Uri::try_from(format!("http://{}/", proxy.backend))?;

    let headers = request.headers_mut();
    let host = headers.remove(header::HOST).ok_or("there is no host")?;
    headers.insert("x-fission-function-name", HeaderValue::from_static("hello"));
    headers.insert("x-fission-function-namespace", HeaderValue::from_static("default"));
    headers.insert("x-fission-function-uid", HeaderValue::from_static(UID));
    headers.insert("x-fission-function-resourceversion", HeaderValue::from_static(RESOURCE_VERSION));
    headers.insert("x-fission-full-url", full_url);
    headers.insert("x-fission-request-id", id.clone());
    headers.insert(header::FORWARDED, format!("host={};", host.to_str()?).try_into()?);
    headers.insert("x-forwarded-host", host);
    headers.insert("x-forwarded-for", caller.ip().to_string().try_into()?);

    let mut response = proxy.client.request(request).await?;
    let headers = response.headers_mut();
    headers.insert("x-fission-request-id", id);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.append(header::VARY, HeaderValue::from_static("Origin"));
    Ok(response.map(Body::new))
}
