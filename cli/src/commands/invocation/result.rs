//! An asynchronous call's id, and the printing of its result.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{Result, bail, ensure};
use http::StatusCode;
use serde_json::Value;

use crate::{
    json,
    objects::PollBackoff,
    output,
    platform::{WorkClient, WorkRefusal},
};

const ID_PREFIX: &str = "asyncinv/";

/// An id's 32 digits. It is shown with its prefix.
#[derive(Clone)]
pub(crate) struct InvocationId(String);

impl InvocationId {
    pub(super) fn digits(&self) -> &str {
        &self.0
    }
}

impl FromStr for InvocationId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let digits = text.strip_prefix(ID_PREFIX).unwrap_or(text);
        let is_valid = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(is_valid, "expected 32 hexadecimal digits, with or without {ID_PREFIX}");
        Ok(Self(digits.to_ascii_lowercase()))
    }
}

impl fmt::Display for InvocationId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{ID_PREFIX}{}", self.0)
    }
}

pub(super) async fn status(client: &WorkClient, id: &InvocationId) -> Result<Value> {
    client.get(&["async", "invocations", id.digits()]).json().await
}

fn has_ended(status: &Value) -> bool {
    !matches!(status["state"].as_str(), Some("pending" | "running"))
}

pub(super) async fn print_if_ended(client: &WorkClient, id: &InvocationId) -> Result<()> {
    let status = status(client, id).await?;
    ensure!(has_ended(&status), "invocation '{id}' is {}; add --wait", json::text(&status["state"]));
    print_result(client, id, &status).await
}

/// Prints the result once the call has ended. A `timeout` of 0 means none.
pub(crate) async fn wait_for_result(
    client: &WorkClient,
    id: &InvocationId,
    timeout: Option<Duration>,
) -> Result<()> {
    let limit = timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
    let Ok(status) = tokio::time::timeout(limit, final_status(client, id)).await else {
        bail!(
            "the call has not ended within {limit:?}; follow it with `fissile invocation result --id {id} --wait`"
        );
    };
    print_result(client, id, &status?).await
}

async fn final_status(client: &WorkClient, id: &InvocationId) -> Result<Value> {
    let mut backoff = PollBackoff::quick();
    let mut has_warned = false;
    loop {
        match status(client, id).await {
            Ok(status) if has_ended(&status) => return Ok(status),
            Ok(_) => {}
            // The call outlives a restart of the daemon or its database, so the wait does too.
            Err(error) if WorkRefusal::status_of(&error) == Some(StatusCode::SERVICE_UNAVAILABLE) => {
                if !has_warned {
                    warn!("{error}; still waiting");
                    has_warned = true;
                }
            }
            Err(error) => return Err(error),
        }
        backoff.sleep().await;
    }
}

/// Prints the function's last reply, if there is one. Fails unless the call has succeeded.
async fn print_result(client: &WorkClient, id: &InvocationId, status: &Value) -> Result<()> {
    let state = json::text(&status["state"]);
    let has_succeeded = state == "succeeded";
    match client.get(&["async", "invocations", id.digits(), "result"]).send().await {
        Ok(answer) if answer.status == StatusCode::OK => {
            output::print_payload(&answer.body)?;
            if !has_succeeded || status["resultTruncated"] == true {
                output::end_payload_line(&answer.body);
            }
        }
        Ok(_) => bail!("invocation '{id}' has been redriven meanwhile; ask again"),
        // The call has ended with no reply, and its status says why.
        Err(error) if !has_succeeded && WorkRefusal::status_of(&error) == Some(StatusCode::CONFLICT) => {}
        // The failure matters more than its reply.
        Err(error) if !has_succeeded && WorkRefusal::status_of(&error) == Some(StatusCode::GONE) => {
            warn!("{error}")
        }
        Err(error) => return Err(error),
    }
    if status["resultTruncated"] == true {
        warn!("the platform has kept only the start of the reply");
    }
    if has_succeeded {
        return Ok(());
    }

    ensure!(state != "cancelled", "invocation '{id}' was cancelled");
    let mut text =
        format!("invocation '{id}' {state} after {}", output::counted(&status["attempts"], "attempt"));
    if let Some(code) = status["statusCode"].as_u64().filter(|code| *code != 0) {
        text += &format!(", with status {code}");
    }
    for detail in ["reason", "cause"].map(|key| json::text(&status[key])) {
        if !detail.is_empty() {
            text += &format!(": {detail}");
        }
    }
    bail!(text)
}
