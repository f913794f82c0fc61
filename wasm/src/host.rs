//! The environment protocol: loads functions, and picks the one that a request is for.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use crate::function::{Function, Services};
use crate::lock;
use crate::order::Order;
use crate::reply::{self, Failure, Reply};

const SELECTOR: &str = "x-fission-function-selector";
const MAX_ORDER_BYTES: usize = 1 << 20;

pub struct Host {
    services: Arc<Services>,
    /// By selector. A function that was loaded without one is under the empty string.
    functions: Mutex<HashMap<String, Arc<Function>>>,
}

impl Host {
    pub fn new() -> wasmtime::Result<Self> {
        Ok(Self { services: Arc::new(Services::new()?), functions: Mutex::default() })
    }

    pub async fn tidy(&self) -> Infallible {
        self.services.library.tidy().await
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Reply {
        // Routers put a selector on all that they forward, so a caller can't give orders.
        let selector = request.headers().get(SELECTOR);
        let done = match (selector, request.method(), request.uri().path()) {
            (None, &Method::GET, "/healthz") => Ok(()),
            (None, &Method::POST, "/specialize") => self.load(Order::default()).await,
            (None, &Method::POST, "/v2/specialize") => async { self.load(read(request).await?).await }.await,
            (None, &Method::POST, "/v2/unload") => {
                read(request).await.map(|order| _ = lock(&self.functions).remove(&order.selector))
            }
            _ => {
                let selector = selector.map(|value| String::from_utf8_lossy(value.as_bytes()));
                let function = lock(&self.functions).get(selector.as_deref().unwrap_or_default()).cloned();
                match function {
                    Some(function) => return function.call(request).await,
                    None => Err(Failure::internal("the function is not loaded")),
                }
            }
        };
        done.map_or_else(Failure::into_reply, |()| reply::text(StatusCode::OK, ""))
    }

    async fn load(&self, mut order: Order) -> Result<(), Failure> {
        if order.filepath.as_os_str().is_empty() {
            let volume = std::env::var_os("USERFUNCVOL").unwrap_or_else(|| "/userfunc".into());
            order.filepath = PathBuf::from(volume).join("user");
        }
        let selector = std::mem::take(&mut order.selector);
        let function = Function::load(self.services.clone(), order).await.map_err(Failure::internal)?;
        let mut functions = lock(&self.functions);
        if functions.contains_key(&selector) {
            return Err(Failure::new(StatusCode::BAD_REQUEST, "a function is already loaded"));
        }
        functions.insert(selector, Arc::new(function));
        Ok(())
    }
}

async fn read(request: Request<Incoming>) -> Result<Order, Failure> {
    let invalid = |cause: &dyn std::fmt::Display| {
        Failure::new(StatusCode::BAD_REQUEST, format!("invalid request body: {cause}"))
    };
    let body = Limited::new(request.into_body(), MAX_ORDER_BYTES).collect().await;
    serde_json::from_slice(&body.map_err(|error| invalid(&error))?.to_bytes())
        .map_err(|error| invalid(&error))
}
