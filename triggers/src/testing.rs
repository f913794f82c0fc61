//! What the unit tests share.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use fissile_resources::{Condition, Store};

use crate::{Call, CallError, Invoker, Reply, status::Trigger};

type Script = Box<dyn Fn(&Call, usize) -> Result<(), CallError> + Send + Sync>;

/// Records calls, and echoes the body unless the script, given the call's number, fails it.
pub(crate) struct Recorder {
    calls: Mutex<Vec<Call>>,
    script: Script,
}

impl Recorder {
    pub(crate) fn new() -> Arc<Self> {
        Self::scripted(|_, _| Ok(()))
    }

    pub(crate) fn scripted(
        script: impl Fn(&Call, usize) -> Result<(), CallError> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { calls: Mutex::default(), script: Box::new(script) })
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

#[async_trait]
impl Invoker for Recorder {
    async fn invoke(&self, call: &Call) -> Result<Reply, CallError> {
        let mut calls = self.calls.lock().unwrap();
        calls.push(call.clone());
        (self.script)(call, calls.len() - 1)?;
        Ok(Reply { headers: call.headers.clone(), body: Some(call.body.clone()) })
    }
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// A condition of the trigger `default/t`.
pub(crate) async fn condition<T: Trigger>(store: &Store, type_: &str) -> Condition {
    let mut trigger: T = store.get("default", "t").await.unwrap();
    Condition::find(&trigger.status_mut().conditions, type_).cloned().unwrap_or_default()
}
