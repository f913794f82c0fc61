//! The same Pingora proxy for one fixed backend, which the benchmarks compare the example with.
//!
//! usage: without_router_core ADDR:PORT BACKEND_ADDR:PORT [--no-headers]

use std::{error::Error, net::SocketAddr};

use async_trait::async_trait;
use pingora_core::{Result, server::Server, upstreams::peer::HttpPeer};
use pingora_http::RequestHeader;
use pingora_proxy::{ProxyHttp, Session};

struct Proxy {
    backend: SocketAddr,
    /// Whether to add the headers that a function gets. Otherwise the request passes as it is.
    adds_headers: bool,
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> {
        Ok(Box::new(HttpPeer::new(self.backend, false, String::new())))
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        upstream: &mut RequestHeader,
        _: &mut (),
    ) -> Result<()> {
        if !self.adds_headers {
            return Ok(());
        }
        let request = session.req_header();
        let host = request.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
        let caller = session.client_addr().and_then(|address| address.as_inet());

        upstream.insert_header("Host", self.backend.to_string())?;
        upstream.append_header("X-Fission-Function-Name", "app")?;
        upstream.append_header("X-Fission-Function-Namespace", "default")?;
        upstream.append_header("X-Fission-Function-Uid", "")?;
        upstream.append_header("X-Fission-Function-Resourceversion", "")?;
        upstream.append_header("X-Fission-Full-Url", request.uri.to_string())?;
        upstream.append_header("X-Fission-Request-Id", format!("{:036x}", fastrand::u128(..)))?;
        upstream.append_header("Forwarded", format!("host={host};"))?;
        upstream.append_header("X-Forwarded-Host", host)?;
        upstream.append_header("X-Forwarded-Prefix", "/app")?;
        upstream.append_header(
            "X-Forwarded-For",
            caller.map(|address| address.ip().to_string()).unwrap_or_default(),
        )?;
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, backend, flags @ ..] = &arguments[..] else {
        return Err("usage: without_router_core ADDR:PORT BACKEND_ADDR:PORT [--no-headers]".into());
    };
    let proxy = Proxy { backend: backend.parse()?, adds_headers: flags != ["--no-headers"] };

    let mut server = Server::new(None)?;
    server.bootstrap();
    let mut service = pingora_proxy::http_proxy_service(&server.configuration, proxy);
    service.add_tcp(address);
    server.add_service(service);
    server.run_forever()
}
