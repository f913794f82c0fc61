//! An invoker for tests.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use parking_lot::Mutex;

use crate::invoker::{FunctionResponse, Invocation, InvokeError, Invoker};

type Script = Box<dyn Fn(&Invocation, usize) -> Result<(), InvokeError> + Send + Sync>;

/// Records calls, and echoes the headers and the body unless its script fails the call.
pub struct RecordingInvoker {
    calls: Mutex<Vec<Invocation>>,
    script: Script,
}

impl RecordingInvoker {
    /// One whose calls all succeed.
    pub fn new() -> Arc<Self> {
        Self::scripted(|_, _| Ok(()))
    }

    /// The script is given each call and its number, from 0.
    pub fn scripted(
        script: impl Fn(&Invocation, usize) -> Result<(), InvokeError> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { calls: Mutex::default(), script: Box::new(script) })
    }

    /// The calls so far.
    pub fn calls(&self) -> Vec<Invocation> {
        self.calls.lock().clone()
    }
}

#[async_trait]
impl Invoker for RecordingInvoker {
    async fn invoke(&self, call: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let mut calls = self.calls.lock();
        calls.push(call.clone());
        (self.script)(call, calls.len() - 1)?;
        Ok(FunctionResponse {
            status: StatusCode::OK,
            headers: call.headers.clone(),
            body: Some(call.body.clone()),
        })
    }
}
