//! Headers that only triggers and trusted proxies may send.

use std::time::SystemTime;

use fissile_protocol::signing::{self, Key, Service};
use tokio::net::TcpSocket;

use crate::{harness::*, wire::*};

const TRIGGER_HEADERS: [&str; 13] = [
    "X-Fission-Invocation-Id",
    "X-Fission-Invocation-Attempt",
    "X-Fission-Invocation-Depth",
    "X-Fissile-Timer-Manual",
    "X-Fissile-Trigger-Uid",
    "X-Fission-Timer-Name",
    "X-Fission-Timer-Scheduled",
    "X-Fission-Mqtrigger-Topic",
    "X-Fission-Mqtrigger-Message-Id",
    "Keda-Topic",
    "Keda-Source-Name",
    "X-Kubernetes-Event-Type",
    "X-Kubernetes-Object-Type",
];
const FORWARDING_HEADERS: [&str; 8] = [
    "Forwarded",
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Forwarded-Proto",
    "X-Forwarded-Port",
    "X-Forwarded-Prefix",
    "X-Real-Ip",
    "True-Client-Ip",
];
/// Without this header the router serves a request itself. With it, hyper does.
const BOTH_PATHS: [&str; 2] = ["", "TE: trailers\r\n"];

fn fields(names: &[&str], value: &str) -> String {
    names.iter().map(|name| format!("{name}: {value}\r\n")).collect()
}

fn respelled(names: &[&str]) -> String {
    let with_hyphens = names.iter().filter(|name| name.contains('-'));
    let spellings = with_hyphens.flat_map(|name| [name.replace('-', "_"), name.replacen('-', ".", 1)]);
    spellings.map(|name| format!("{name}: forged\r\n")).collect()
}

/// A connection from another loopback address than 127.0.0.1.
#[cfg(target_os = "linux")]
async fn connect_from(source: &str, router: &Router) -> Wire {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{source}:0").parse().unwrap()).unwrap();
    Wire::new(socket.connect(router.public()).await.unwrap())
}

#[tokio::test]
async fn a_caller_cannot_pose_as_a_trigger_or_a_proxy() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    let names = [&TRIGGER_HEADERS[..], &FORWARDING_HEADERS].concat();
    let forged = fields(&names, "forged") + &respelled(&names) + "X-Own: kept\r\n";
    let as_trailers =
        request("POST", "/f", "Transfer-Encoding: chunked\r\n", "") + "0\r\n" + &forged + "\r\n";
    let as_headers = BOTH_PATHS.map(|path| request("GET", "/f", &(forged.clone() + path), ""));
    for request in as_headers.into_iter().chain([as_trailers]) {
        let echoed = router.ask(request).await;
        assert!(!echoed.text().contains("forged"), "{}", echoed.text());
        for line in ["X-Own: kept", "X-Forwarded-For: 127.0.0.1", "X-Forwarded-Host: test"] {
            assert!(echoed.text().lines().any(|seen| seen == line), "{}", echoed.text());
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_a_trusted_proxy_keeps_its_forwarding_headers() {
    let flags = ["--trusted-proxies", "::1, 127.0.1.0/24"];
    let router = Router::warm(&flags, Instance::new().await.echo()).await;
    let headers = fields(&FORWARDING_HEADERS, "proxied")
        + &respelled(&FORWARDING_HEADERS)
        + &fields(&TRIGGER_HEADERS, "forged");
    for path in BOTH_PATHS {
        let request = request("GET", "/f", &(headers.clone() + path), "");
        assert!(!router.ask(&request).await.text().contains("proxied"));
        let echoed = connect_from("127.0.1.7", &router).await.ask(&request).await;
        let seen = echoed.text();
        assert_eq!(seen.matches("proxied").count(), FORWARDING_HEADERS.len(), "{seen}");
        assert!(seen.contains("X-Forwarded-For: proxied, 127.0.1.7\r\n"), "{seen}");
        assert!(!seen.contains("forged") && !seen.contains("X-Forwarded-Host: test"), "{seen}");
    }
}

#[tokio::test]
async fn a_trigger_keeps_its_headers() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    let target = "/fission-function/f";
    let message = signing::SignedRequest { method: "GET", target, body_sha256: signing::digest(b"") };
    let signature = Key::new(SECRET.as_bytes(), Service::RouterInternal).sign(message, SystemTime::now());
    let signed = signature.headers().map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    let call = request("GET", target, &(signed + &fields(&TRIGGER_HEADERS, "genuine")), "");
    let echoed = Wire::to(router.listeners["internal"]).await.ask(call).await;
    assert_eq!(echoed.text().matches("genuine").count(), TRIGGER_HEADERS.len());
}
