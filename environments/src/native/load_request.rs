//! Reads the calls of the environment protocol that load and unload a function.

use std::path::{Path, PathBuf};

use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode;
use serde::Deserialize;
use serde_json::Value;

use super::response::{self, ResponseBody};
use super::variables::{self, Variables};
use crate::REQUESTS_PER_POD_HEADER;

/// JSON can take six bytes for each byte of the variables.
const MAX_BODY_BYTES: usize = 4 << 20;
const PLATFORM_VARIABLES_HEADER: &str = "x-fissile-variables";
const FILE_NAME_HEADER: &str = "x-fissile-file-name";

/// Any of the `specialize` calls, or `/v2/unload`, which uses only the selector.
pub(crate) struct LoadRequest {
    /// A folder, or a single file.
    pub(crate) package: PathBuf,
    /// The name that a single file had on the user's disk. It is one component of a path.
    pub(crate) file_name: Option<String>,
    pub(crate) entry_point: String,
    /// Fission sends no selector, and names a function by its uid.
    pub(crate) selector: String,
    /// How many requests the new instance may run at once, if there is a limit.
    pub(crate) slots: Option<usize>,
    pub(crate) platform_variables: Variables,
    /// `None` unless the call is `/v3/specialize`.
    pub(crate) own_variables: Option<Variables>,
}

#[derive(Default, Deserialize)]
struct LoadBody {
    #[serde(rename = "filepath")]
    package: Option<PathBuf>,
    #[serde(rename = "functionName")]
    entry_point: Option<String>,
    selector: Option<String>,
    #[serde(rename = "FunctionMetadata")]
    metadata: Option<FunctionMetadata>,
    #[serde(default)]
    variables: Value,
}

#[derive(Deserialize)]
struct FunctionMetadata {
    uid: Option<String>,
}

/// Why a function wasn't loaded or unloaded.
pub(crate) struct ProtocolError {
    status: StatusCode,
    message: String,
}

pub(crate) fn is_load(request: &Request<Incoming>) -> bool {
    request.method() == Method::POST
        && matches!(request.uri().path(), "/specialize" | "/v2/specialize" | "/v3/specialize")
}

pub(crate) fn is_health_check(request: &Request<Incoming>) -> bool {
    request.method() == Method::GET && request.uri().path() == "/healthz"
}

impl LoadRequest {
    pub(crate) async fn read(request: Request<Incoming>) -> Result<Self, ProtocolError> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let body = if path == "/specialize" { LoadBody::default() } else { read_body(body).await? };

        let own_variables = (path == "/v3/specialize").then(|| variables::parse(&body.variables));
        let selector = body.selector.filter(|selector| !selector.is_empty());
        let uid = body.metadata.and_then(|metadata| metadata.uid);
        let slots = header_text(&head.headers, REQUESTS_PER_POD_HEADER).and_then(|text| text.parse().ok());
        Ok(Self {
            package: package_or_default(body.package),
            file_name: file_name(&head.headers),
            entry_point: body.entry_point.unwrap_or_default(),
            selector: selector.or(uid).unwrap_or_default(),
            slots,
            platform_variables: platform_variables(&head.headers)?,
            own_variables: own_variables.transpose().map_err(ProtocolError::bad_request)?,
        })
    }

    /// The platform's variables, and the function's own over them.
    pub(crate) fn all_variables(&self) -> Variables {
        let mut all = self.platform_variables.clone();
        all.extend(self.own_variables.clone().unwrap_or_default());
        all
    }
}

async fn read_body(body: Incoming) -> Result<LoadBody, ProtocolError> {
    let collected = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(invalid_body)?;
    serde_json::from_slice(&collected.to_bytes()).map_err(invalid_body)
}

fn invalid_body(cause: impl std::fmt::Display) -> ProtocolError {
    ProtocolError::bad_request(format!("invalid request body: {cause}"))
}

/// Without a path, the package is where version 1 of Fission's protocol puts it.
fn package_or_default(package: Option<PathBuf>) -> PathBuf {
    if let Some(package) = package
        && !package.as_os_str().is_empty()
    {
        return package;
    }

    let volume = std::env::var_os("USERFUNCVOL").unwrap_or_else(|| "/userfunc".into());
    PathBuf::from(volume).join("user")
}

fn platform_variables(headers: &HeaderMap) -> Result<Variables, ProtocolError> {
    let Some(json) = headers.get(PLATFORM_VARIABLES_HEADER) else { return Ok(Variables::new()) };
    let Ok(field) = serde_json::from_slice(json.as_bytes()) else {
        return Err(ProtocolError::bad_request("the header X-Fissile-Variables is not JSON"));
    };
    variables::parse(&field).map_err(ProtocolError::bad_request)
}

/// Anyone who may edit a package can set this name, so one that could leave its folder is ignored.
fn file_name(headers: &HeaderMap) -> Option<String> {
    let name = percent_decode(headers.get(FILE_NAME_HEADER)?.as_bytes()).decode_utf8().ok()?;
    let is_one_component = Path::new(&*name).file_name().is_some_and(|last| *last == *name);
    (is_one_component && !name.contains('\0')).then(|| name.into_owned())
}

pub(crate) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl ProtocolError {
    /// The call itself is wrong.
    pub(crate) fn bad_request(message: impl std::fmt::Display) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message: message.to_string() }
    }

    /// The function can't be loaded.
    pub(crate) fn load_failed(cause: impl std::fmt::Display) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, message: cause.to_string() }
    }
}

/// The answer to a call of the protocol.
pub(crate) fn answer(outcome: Result<(), ProtocolError>) -> Response<ResponseBody> {
    match outcome {
        Ok(()) => response::text(StatusCode::OK, String::new()),
        Err(error) => response::text(error.status, error.message),
    }
}
