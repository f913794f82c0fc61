//! A recording as JSON, with the field names of Fission's recorder.

use base64::{Engine, prelude::BASE64_STANDARD};
use fissile_protocol::feed::{Content, Exchange};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

pub(super) fn exchange_json(exchange: &Exchange, with_bodies: bool) -> Value {
    let (path, query) = exchange.target.split_once('?').unwrap_or((&exchange.target, ""));
    let mut request = message_json(exchange.request.as_ref(), with_bodies);
    request["Method"] = exchange.method.as_str().into();
    request["Host"] = exchange.host.as_str().into();
    request["URL"] =
        json!({"Host": exchange.host, "Path": path, "RawQuery": query, "Payload": request["Body"]});

    let status = u16::try_from(exchange.status).ok().and_then(|code| StatusCode::from_u16(code).ok());
    let mut response = message_json(exchange.response.as_ref(), with_bodies);
    response["StatusCode"] = exchange.status.into();
    response["Status"] = status.map(|status| status.to_string()).into();

    let function = exchange.function.clone().unwrap_or_default();
    let arrived = Timestamp::from_microsecond(exchange.arrived_micros).unwrap_or_default();
    let mut record = json!({
        "ReqUID": exchange.id,
        "Time": arrived.to_string(),
        "DurationMicros": exchange.duration_micros,
        "Namespace": function.namespace,
        "Function": function.name,
        "Trigger": trigger_name(exchange),
        "Req": request,
        "Resp": response,
    });
    if !exchange.version.is_empty() {
        record["Version"] = exchange.version.as_str().into();
    }
    record
}

/// The name in the route's id, `namespace/name`. It is empty for a call by the function's name.
pub(super) fn trigger_name(exchange: &Exchange) -> &str {
    exchange.route.split_once('/').map_or("", |(_, name)| name)
}

/// The headers and the body of a request or a response.
fn message_json(content: Option<&Content>, with_body: bool) -> Value {
    let empty = Content::default();
    let content = content.unwrap_or(&empty);
    let mut headers = Map::new();
    for header in &content.headers {
        if let Value::Array(values) = headers.entry(&header.name).or_insert(json!([])) {
            values.push(String::from_utf8_lossy(&header.value).into());
        }
    }

    let mut message = if with_body { body_json(&content.body) } else { json!({}) };
    message["Header"] = headers.into();
    message["Partial"] = content.partial.into();
    message
}

/// An object that has text as `Body`, and anything else as `BodyBase64`.
pub(super) fn body_json(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => json!({"Body": text}),
        Err(_) => json!({"BodyBase64": BASE64_STANDARD.encode(bytes)}),
    }
}
