//! The query parameters of all the routes. An empty one is a missing one.

use axum::extract::{FromRequestParts, Query};
use fissile_resources::TopicReference;
use http::request::Parts;
use serde::Deserialize;

use crate::api::Refusal;
use crate::topics::event::check_name;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    pub(super) namespace: Option<String>,
    topic: String,
    mqtype: String,
    pub(super) key: String,
    pub(super) limit: String,
    pub(super) from: String,
    pub(super) trigger: String,
    pub(super) token: String,
}

impl Parameters {
    pub(super) fn topic(&self) -> Result<&str, Refusal> {
        if self.topic.is_empty() {
            return Err(Refusal::bad_request("the parameter `topic` is missing"));
        }
        check_name(&self.topic).map_err(Refusal::bad_request)?;
        Ok(&self.topic)
    }

    /// As [`topic`](Self::topic), for a route that can't work on a broker's topic.
    pub(super) fn stored_topic(&self) -> Result<&str, Refusal> {
        if let Some(broker_type) = self.broker_type() {
            let cause = format!("this works only on topics of the type statestore, and not {broker_type:?}");
            return Err(Refusal::bad_request(cause));
        }
        self.topic()
    }

    /// `mqtype`, unless it asks for a topic in the store.
    pub(super) fn broker_type(&self) -> Option<&str> {
        Some(self.mqtype.as_str()).filter(|name| !matches!(*name, "" | TopicReference::STATESTORE))
    }
}

/// Parses a parameter that may be missing.
pub(super) fn number(name: &str, text: &str) -> Result<Option<u64>, Refusal> {
    if text.is_empty() {
        return Ok(None);
    }
    let refuse = |_| Refusal::bad_request(format!("the parameter `{name}` is {text:?}; expected a number"));
    text.parse().map(Some).map_err(refuse)
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = Query::try_from_uri(&request.uri);
        query.map(|query| query.0).map_err(|rejection| Refusal::bad_request(rejection.body_text()))
    }
}
