//! Hands a request to a `wasi:http` component.

use bytes::Bytes;
use http::{Method, Request};
use hyper::body::Incoming;
use tokio::sync::oneshot;
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;

use crate::function::Launch;
use crate::reply::{Failure, Reply};
use crate::sandbox::Sandbox;

pub async fn call(
    handler: ProxyPre<Sandbox>,
    launch: Launch,
    request: Request<Incoming>,
) -> Result<Reply, Failure> {
    let head_only = request.method() == Method::HEAD;
    let secure = request.headers().get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let (sender, response) = oneshot::channel();
    let run = launch.start(move |store| {
        Box::pin(async move {
            let mut http = store.data_mut().http();
            let outparam = http.new_response_outparam(sender)?;
            let request =
                http.new_incoming_request(if secure { Scheme::Https } else { Scheme::Http }, request)?;
            let instance = handler.instantiate_async(&mut *store).await?;
            instance.wasi_http_incoming_handler().call_handle(store, request, outparam).await
        })
    });
    let response = response.await;
    run.outcome()?;
    match response {
        Ok(Ok(response)) if response.status().is_informational() => Err(Failure::internal(format!(
            "the function answered {}, which is not a final status",
            response.status()
        ))),
        Ok(Ok(response)) => Ok(run.stream(response, Bytes::new(), head_only)),
        Ok(Err(code)) => Err(Failure::internal(format!("the function answered with an error: {code}"))),
        Err(_) => Err(Failure::internal("the function ended without a response")),
    }
}
