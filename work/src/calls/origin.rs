//! What a trigger's invocation tells of itself if its target is a workflow.
//!
//! It is kept in headers, so that it is stored with a queued call. No function ever gets those.

use fissile_invoke::Invocation;
use fissile_resources::FunctionReference;

const SOURCE_HEADER: &str = "x-fissile-run-source";
const SCOPE_HEADER: &str = "x-fissile-run-scope";

/// Which trigger starts a run, and for which of its ticks or messages.
#[derive(Clone, Copy, Debug)]
pub struct RunOrigin<'a> {
    /// The trigger, such as `timer/nightly`, `watch/jobs` or `mqtrigger/orders`.
    pub source: &'a str,
    scope: &'a [u8],
    /// The id of the message, or else of the queued call.
    id: &'a [u8],
}

impl<'a> RunOrigin<'a> {
    /// Does nothing if the invocation is a function's.
    pub fn set_source(invocation: &mut Invocation, source: &str) {
        set_if_for_workflow(invocation, SOURCE_HEADER, source);
    }

    /// A message starts one run in each scope. Does nothing if the invocation is a function's.
    pub fn set_scope(invocation: &mut Invocation, scope: &str) {
        set_if_for_workflow(invocation, SCOPE_HEADER, scope);
    }

    /// Reads what the trigger has set.
    pub fn of(invocation: &'a Invocation) -> Self {
        let header = |name| invocation.headers.get(name).map(|value| value.as_bytes());
        // A redriven dead letter has both ids. It is a new call that somebody has asked for, so that id counts.
        let id = header("x-fission-invocation-id").or_else(|| header("x-fission-mqtrigger-message-id"));
        Self {
            source: str::from_utf8(header(SOURCE_HEADER).unwrap_or_default()).unwrap_or_default(),
            scope: header(SCOPE_HEADER).unwrap_or_default(),
            id: id.unwrap_or_default(),
        }
    }

    /// The same for every repeat of the tick or the message, or `None` if it has no id. It covers the body
    /// too, since a broker's topic that has been made again uses its ids again.
    pub fn key(&self, body: &[u8]) -> Option<Vec<u8>> {
        let parts = [self.source.as_bytes(), self.scope, self.id, body];
        // No header can hold a line break.
        (!self.id.is_empty()).then(|| parts.join(&b'\n'))
    }
}

fn set_if_for_workflow(invocation: &mut Invocation, name: &'static str, text: &str) {
    if FunctionReference::workflow_in(&invocation.function).is_some() {
        invocation.set_header(name, text);
    }
}
