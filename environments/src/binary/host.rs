//! The environment protocol: loads and unloads functions, and picks the instance that a call is for.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::instance::Instance;
use super::lease::ConnectionGuard;
use super::program::Program;
use super::response::{self, ResponseBody};
use super::variables::{self, Variables};
use crate::REQUESTS_PER_POD_HEADER;
use crate::launch::MANY_FUNCTIONS_VARIABLE;

/// JSON can take six bytes for each byte of the variables.
const MAX_LOAD_REQUEST_BYTES: usize = 4 << 20;
/// A host of one function keeps its instance under this selector, whatever requests say.
const ONLY_SELECTOR: &str = "";

pub(super) struct Host {
    takes_many_functions: bool,
    /// By selector.
    instances: Mutex<HashMap<String, Arc<Instance>>>,
}

/// The body of `/v2/specialize` and `/v3/specialize`, and of `/v2/unload`, which uses only the selector.
#[derive(Default, Deserialize)]
struct LoadRequest {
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
struct ProtocolError {
    status: StatusCode,
    message: String,
}

impl Host {
    pub(super) fn from_env() -> Self {
        let takes_many_functions =
            std::env::var_os(MANY_FUNCTIONS_VARIABLE).is_some_and(|value| value == "1");
        Self { takes_many_functions, instances: Mutex::default() }
    }

    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        connection: ConnectionGuard,
    ) -> Response<ResponseBody> {
        let outcome = match (request.method(), request.uri().path()) {
            (&Method::POST, "/specialize") => {
                self.load(LoadRequest::default(), Variables::new(), slot_count(request.headers()))
            }
            (&Method::POST, "/v2/specialize") => self.specialize(request).await,
            (&Method::POST, "/v3/specialize") => self.specialize_with_variables(request).await,
            (&Method::POST, "/v2/unload") if self.takes_many_functions => self.unload(request).await,
            (&Method::GET, "/healthz") => Ok(()),
            _ => return self.call(request, connection).await,
        };

        match outcome {
            Ok(()) => response::text(StatusCode::OK, String::new()),
            Err(error) => response::text(error.status, error.message),
        }
    }

    async fn specialize(&self, request: Request<Incoming>) -> Result<(), ProtocolError> {
        let slots = slot_count(request.headers());
        let load_request = LoadRequest::read(request.into_body()).await?;
        self.load(load_request, Variables::new(), slots)
    }

    async fn specialize_with_variables(&self, request: Request<Incoming>) -> Result<(), ProtocolError> {
        let slots = slot_count(request.headers());
        let load_request = LoadRequest::read(request.into_body()).await?;
        // The functions' programs run as one user, so each could read the others' variables.
        if self.takes_many_functions {
            return Err(bad_request("a host of many functions can't give one of them variables of its own"));
        }
        let variables = variables::parse(&load_request.variables).map_err(bad_request)?;
        self.load(load_request, variables, slots)
    }

    fn load(&self, request: LoadRequest, variables: Variables, slots: usize) -> Result<(), ProtocolError> {
        let selector = self.selector_to_load(&request);
        let mut instances = self.instances.lock();
        if instances.contains_key(selector) {
            return Err(bad_request("a function is already loaded"));
        }

        let entry_point = request.entry_point.as_deref().unwrap_or_default();
        let program =
            Program::load(&request.package_or_default(), entry_point, variables).map_err(|error| {
                ProtocolError { status: StatusCode::INTERNAL_SERVER_ERROR, message: error.to_string() }
            })?;
        instances.insert(selector.to_owned(), Arc::new(Instance::new(program, slots)));
        Ok(())
    }

    async fn unload(&self, request: Request<Incoming>) -> Result<(), ProtocolError> {
        let unload_request = LoadRequest::read(request.into_body()).await?;
        self.instances.lock().remove(self.selector_to_load(&unload_request));
        Ok(())
    }

    async fn call(&self, request: Request<Incoming>, connection: ConnectionGuard) -> Response<ResponseBody> {
        let selector = self.selector_to_call(request.headers());
        let instance = self.instances.lock().get(selector).cloned();
        match instance {
            Some(instance) => instance.call(request, connection).await,
            None => response::text(StatusCode::INTERNAL_SERVER_ERROR, "the function is not loaded".into()),
        }
    }

    /// Fission sends no selector, and names a function by its uid.
    fn selector_to_load<'a>(&self, request: &'a LoadRequest) -> &'a str {
        if !self.takes_many_functions {
            return ONLY_SELECTOR;
        }

        let selector = request.selector.as_deref().filter(|selector| !selector.is_empty());
        let uid = request.metadata.as_ref().and_then(|metadata| metadata.uid.as_deref());
        selector.or(uid).unwrap_or_default()
    }

    fn selector_to_call<'a>(&self, headers: &'a HeaderMap) -> &'a str {
        if !self.takes_many_functions {
            return ONLY_SELECTOR;
        }

        let selector = header_text(headers, "x-fission-function-selector");
        let uid = header_text(headers, "x-fission-function-uid");
        selector.or(uid).unwrap_or_default()
    }
}

impl LoadRequest {
    async fn read(body: Incoming) -> Result<Self, ProtocolError> {
        let collected = Limited::new(body, MAX_LOAD_REQUEST_BYTES).collect().await.map_err(invalid_body)?;
        serde_json::from_slice(&collected.to_bytes()).map_err(invalid_body)
    }

    /// Without a path, the package is where version 1 of Fission's protocol puts it.
    fn package_or_default(&self) -> PathBuf {
        if let Some(package) = &self.package
            && !package.as_os_str().is_empty()
        {
            return package.clone();
        }

        let volume = std::env::var_os("USERFUNCVOL").unwrap_or_else(|| "/userfunc".into());
        PathBuf::from(volume).join("user")
    }
}

fn invalid_body(cause: impl std::fmt::Display) -> ProtocolError {
    bad_request(format!("invalid request body: {cause}"))
}

fn bad_request(message: impl std::fmt::Display) -> ProtocolError {
    ProtocolError { status: StatusCode::BAD_REQUEST, message: message.to_string() }
}

/// How many requests the new instance may run at once. Without a valid header, there is no limit.
fn slot_count(headers: &HeaderMap) -> usize {
    match header_text(headers, REQUESTS_PER_POD_HEADER).map(str::parse) {
        Some(Ok(count @ 1..Semaphore::MAX_PERMITS)) => count,
        _ => Semaphore::MAX_PERMITS,
    }
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
