//! The environment protocol: loads and unloads functions, and picks the instance that a call is for.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::invoke::invoke;
use super::program::Program;
use crate::native::connection::Host;
use crate::native::lease::ConnectionGuard;
use crate::native::load_request::{self, LoadRequest, ProtocolError, header_text};
use crate::native::process;
use crate::native::response::{self, ResponseBody};
use crate::native::slots::{Admission, Slots};

/// A host of one function keeps its instance under this selector, whatever requests say.
const ONLY_SELECTOR: &str = "";

pub(super) struct BinaryHost {
    takes_many_functions: bool,
    /// By selector.
    instances: Mutex<HashMap<String, Arc<Instance>>>,
}

/// A loaded function.
struct Instance {
    program: Program,
    slots: Slots,
}

impl Host for BinaryHost {
    type Body = ResponseBody;

    async fn answer(
        &self,
        request: Request<Incoming>,
        connection: ConnectionGuard,
    ) -> Response<ResponseBody> {
        let is_unload = request.method() == Method::POST && request.uri().path() == "/v2/unload";
        if load_request::is_load(&request) {
            load_request::answer(self.load(request).await)
        } else if is_unload && self.takes_many_functions {
            load_request::answer(self.unload(request).await)
        } else if load_request::is_health_check(&request) {
            load_request::answer(Ok(()))
        } else {
            self.call(request, connection).await
        }
    }
}

impl BinaryHost {
    pub(super) fn from_env() -> Self {
        Self { takes_many_functions: process::takes_many_functions(), instances: Mutex::default() }
    }

    async fn load(&self, request: Request<Incoming>) -> Result<(), ProtocolError> {
        let mut request = LoadRequest::read(request).await?;
        // The functions' programs run as one user, so each could read the others' variables.
        if self.takes_many_functions {
            if request.own_variables.is_some() {
                return Err(ProtocolError::bad_request(
                    "a host of many functions can't give one of them variables of its own",
                ));
            }
            request.platform_variables.clear();
        }

        let selector = self.selector_to_load(&request);
        let mut instances = self.instances.lock();
        if instances.contains_key(selector) {
            return Err(ProtocolError::bad_request("a function is already loaded"));
        }

        let program = Program::load(&request).map_err(ProtocolError::load_failed)?;
        let instance = Instance { program, slots: Slots::new(request.slots) };
        instances.insert(selector.to_owned(), Arc::new(instance));
        Ok(())
    }

    async fn unload(&self, request: Request<Incoming>) -> Result<(), ProtocolError> {
        let request = LoadRequest::read(request).await?;
        self.instances.lock().remove(self.selector_to_load(&request));
        Ok(())
    }

    async fn call(
        &self,
        mut request: Request<Incoming>,
        connection: ConnectionGuard,
    ) -> Response<ResponseBody> {
        let selector = self.selector_to_call(request.headers());
        let Some(instance) = self.instances.lock().get(selector).cloned() else {
            return response::not_loaded();
        };
        match instance.slots.admit(request.headers_mut(), connection).await {
            Admission::Admitted(lease) => invoke(&instance.program, request, lease).await,
            Admission::Refused(response) => response,
        }
    }

    fn selector_to_load<'a>(&self, request: &'a LoadRequest) -> &'a str {
        if self.takes_many_functions { &request.selector } else { ONLY_SELECTOR }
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
