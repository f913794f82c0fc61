//! TLS and HTTP/2, from callers and to instances.

use std::{convert::Infallible, net::SocketAddr, path::Path, sync::Arc};

use bytes::Bytes;
use fissile_protocol::feed::change::Kind;
use fissile_test_wait::until_true;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::client::TlsStream;

use crate::{harness::*, limits::firehose, wire::*};

/// Writes `<name>.crt` and `<name>.key` as Windows would.
fn issue(folder: &Path, name: &str) -> CertificateDer<'static> {
    let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    for (extension, pem) in [("key", issued.signing_key.serialize_pem()), ("crt", issued.cert.pem())] {
        std::fs::write(
            folder.join(format!("{name}.{extension}")),
            format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        )
        .unwrap();
    }
    issued.cert.der().clone()
}

async fn tls(
    address: SocketAddr,
    name: &str,
    trusted: &CertificateDer<'static>,
    alpn: &str,
) -> Option<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    #[allow(deprecated, reason = "it takes the one provider that is compiled in")]
    let mut config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![alpn.into()];
    let stream = TcpStream::connect(address).await.unwrap();
    tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect(name.to_owned().try_into().unwrap(), stream)
        .await
        .ok()
}

pub(crate) async fn over_http2<S>(stream: S) -> http2::SendRequest<Full<Bytes>>
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send + 'static,
{
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let (sender, connection) =
        builder.initial_stream_window_size(65536).handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

pub(crate) fn post(path: &str) -> http::request::Builder {
    Request::post(format!("http://test{path}"))
}

#[tokio::test]
async fn tls_picks_a_certificate_by_name_speaks_both_protocols_and_reloads() {
    let folder = tempfile::tempdir().unwrap();
    let a = issue(folder.path(), "a.test");
    let b = issue(folder.path(), "b.test");
    let mut command = command(&["--tls-listen", "127.0.0.1:0"]);
    command.args([
        "--tls-cert=a.test.crt",
        "--tls-key=a.test.key",
        "--tls-cert=b.test.crt",
        "--tls-key=b.test.key",
    ]);
    command.current_dir(folder.path());
    let mut router = Router::cold(command).await;
    router.apply([endpoint("f", Instance::new().await.echo(), 1)]).await;
    let address = router.listeners["tls"];

    let mut plain = Wire(BufReader::new(tls(address, "a.test", &a, "http/1.1").await.unwrap()));
    assert!(plain.ask(get("/f")).await.text().contains("X-Forwarded-Proto: https\r\n"));
    let mut multiplexed = over_http2(tls(address, "b.test", &b, "h2").await.unwrap()).await;
    let response = multiplexed.send_request(post("/f/x").body("body".into()).unwrap()).await.unwrap();
    let echoed = String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap();
    assert!(
        echoed.starts_with("POST /x HTTP/1.1")
            && echoed.contains("X-Forwarded-Host: test\r\n")
            && echoed.ends_with("body")
    );

    std::fs::write(folder.path().join("b.test.crt"), "half written").unwrap();
    let renewed = issue(folder.path(), "a.test");
    until_true("the renewed certificate", async || tls(address, "a.test", &renewed, "h2").await.is_some())
        .await;
    assert!(tls(address, "b.test", &b, "h2").await.is_some());
    assert_eq!(plain.ask(get("/f")).await.status(), 200);
}

#[tokio::test]
async fn an_http2_instance_gets_a_grpc_call_and_its_trailers_come_back() {
    let answer = async |request: Request<Incoming>| {
        assert_eq!(
            [&request.headers()["te"], &request.headers()["x-fission-function-name"]],
            ["trailers", "f"]
        );
        assert_eq!(request.uri().path(), "/pkg.Service/Method");
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 7.into())]);
        let body = request.into_body().map_frame(|frame| frame).with_trailers(async { Some(Ok(trailers)) });
        Ok::<_, Infallible>(Response::new(body))
    };
    let address = Instance::new().await.serve(move |wire| {
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(wire.0), service_fn(answer))
    });
    let mut router = Router::cold(command(&[])).await;
    let Kind::PutEndpoint(mut endpoint) = endpoint("f", address, 1) else { unreachable!() };
    endpoint.http2 = true;
    router.apply([Kind::PutEndpoint(endpoint)]).await;
    let mut client = over_http2(TcpStream::connect(router.public()).await.unwrap()).await;
    for _ in 0..3 {
        let call = post("/f/pkg.Service/Method").header("te", "trailers").body("message".into()).unwrap();
        let reply = soon(client.send_request(call)).await.unwrap().collect().await.unwrap();
        assert_eq!(reply.trailers().unwrap()["grpc-status"], "7");
        assert_eq!(reply.to_bytes(), "message");
    }
}

#[tokio::test]
async fn an_http2_stream_that_grants_no_window_loses_its_slot() {
    let router = Router::warm(&["--send-timeout", "300ms"], firehose().await).await;
    let mut client = over_http2(TcpStream::connect(router.public()).await.unwrap()).await;
    let mut call =
        async || soon(client.send_request(post("/f").body(Full::default()).unwrap())).await.unwrap();
    let _stalled = call().await;
    assert_eq!(call().await.status(), 200);
}
