//! What a function's answer means to its Task.

use fissile_documents::{Json, ParseError};
use fissile_invoke::FunctionResponse;
use http::header::CONTENT_TYPE;

use crate::error::{self, RunError};
use crate::interpreter::{ActionId, Input};
use crate::start::MAX_PAYLOAD_BYTES;

const MAX_CAUSE_BYTES: usize = 64 << 10;
const MAX_ERROR_TYPE_BYTES: usize = 256;

/// How an attempt has ended.
pub(super) enum Answer {
    /// The function's own response, with any status.
    Response(Box<FunctionResponse>),
    /// It has crashed, timed out, or doesn't exist.
    Error(RunError),
}

impl Answer {
    pub(super) fn body_bytes(&self) -> usize {
        let Self::Response(response) = self else { return 0 };
        response.body.as_ref().map_or(0, |body| body.len())
    }

    pub(super) fn into_input(self, action: ActionId) -> Input {
        let result = match self {
            Self::Response(response) => result_of(&response),
            Self::Error(error) => Err(error),
        };
        match result {
            Ok(result) => Input::Succeeded { action, result },
            Err(error) => Input::Failed { action, error },
        }
    }
}

fn result_of(response: &FunctionResponse) -> Result<Json, RunError> {
    let Some(body) = response.body.as_ref().filter(|body| body.len() <= MAX_PAYLOAD_BYTES) else {
        let cause = format!("the function's response has more than {MAX_PAYLOAD_BYTES} bytes");
        return Err(RunError::new(error::FUNCTION_ERROR, cause));
    };
    if !response.status.is_success() {
        return Err(error_of(response, body));
    }
    let refusal = |cause: String| {
        RunError::new(error::PERMANENT_ERROR, format!("the function's response can't be a result: {cause}"))
    };
    let text = str::from_utf8(body).map_err(|_| refusal("it is not UTF-8 text".to_owned()))?;
    match Json::parse(text) {
        Ok(result) => Ok(result),
        Err(ParseError::Syntax(_)) if text.is_empty() => Ok(Json::NULL),
        Err(ParseError::Syntax(_)) => Ok(text.into()),
        Err(cause) => Err(refusal(cause.to_string())),
    }
}

fn error_of(response: &FunctionResponse, body: &[u8]) -> RunError {
    let text = String::from_utf8_lossy(body);
    let json = Json::parse(&text).ok();
    let own_name = json.as_ref().and_then(|json| json.member("errorType")?.as_str());
    if let Some(name) = own_name.filter(|name| (1..=MAX_ERROR_TYPE_BYTES).contains(&name.len())) {
        let cause = json.as_ref().and_then(|json| json.member("cause")).cloned().unwrap_or_default();
        return RunError { error_type: name.to_owned(), cause: shortened(cause) };
    }

    let error_type =
        if response.status.is_client_error() { error::PERMANENT_ERROR } else { error::FUNCTION_ERROR };
    let cause = match json {
        Some(json) => json,
        None if text.trim().is_empty() => format!("the function answered {}", response.status).into(),
        // A framework's page for an exception says nothing of it.
        None if response.status.is_server_error() && is_page(response) => {
            format!("the function answered {} with an HTML page; see its log", response.status).into()
        }
        None => text.as_ref().into(),
    };
    RunError { error_type: error_type.to_owned(), cause: shortened(cause) }
}

fn is_page(response: &FunctionResponse) -> bool {
    response.headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"text/html"))
}

/// A cause that is too long becomes the start of its text.
fn shortened(cause: Json) -> Json {
    if cause.size() <= MAX_CAUSE_BYTES as u64 {
        return cause;
    }
    let text = cause.as_str().map_or_else(|| cause.to_string(), str::to_owned);
    text[..text.floor_char_boundary(MAX_CAUSE_BYTES)].into()
}
