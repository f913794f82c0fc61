//! Decides which keyspace a request reaches.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query as QueryString};
use fissile_resources::{Function, Query};
use http::{HeaderMap, request::Parts};
use serde::Deserialize;

use super::directory::Directory;
use super::error::StateError;
use super::index::Limits;
use super::ownership::Keyspace;
use crate::api::Caller;
use crate::context::Work;

const NAMESPACE_HEADER: &str = "x-fission-state-namespace";
const KEYSPACE_HEADER: &str = "x-fission-state-keyspace";
const MAX_KEYSPACE_BYTES: usize = 253;

/// What all requests share.
pub(super) struct Service {
    pub(super) work: Work,
    pub(super) directory: Directory,
}

#[derive(Deserialize)]
struct ScopeParameters {
    #[serde(rename = "scope-namespace")]
    namespace: Option<String>,
    #[serde(rename = "scope-keyspace")]
    keyspace: Option<String>,
}

/// The keyspace that a request may use. A handler takes it as an argument.
pub(super) struct Scope {
    service: Arc<Service>,
    pub(super) keyspace: Keyspace,
    /// `None` if no function is known to name the keyspace.
    limits: Option<Limits>,
}

impl Scope {
    pub(super) fn work(&self) -> &Work {
        &self.service.work
    }

    /// The limits on writes. A keyspace that no function names can only be read, and deleted from.
    pub(super) async fn limits(&self) -> Result<Limits, StateError> {
        if let Some(limits) = self.limits {
            return Ok(limits);
        }

        // An administrator may know of a new function before this daemon does.
        let Service { work, directory } = &*self.service;
        let keyspace = &self.keyspace;
        let functions = work.resources().list::<Function>(&Query::namespace(&keyspace.namespace)).await?;
        if functions.iter().any(|function| Keyspace::named_by(function).as_ref() == Some(keyspace)) {
            directory.catch_up(|index| index.limits(keyspace).is_some()).await?;
        }
        directory.open(keyspace).await?.ok_or_else(|| {
            let name = &keyspace.name;
            StateError::forbidden(format!("no function names the keyspace {name:?}, so it takes no values"))
        })
    }
}

impl FromRequestParts<Arc<Service>> for Scope {
    type Rejection = StateError;

    async fn from_request_parts(request: &mut Parts, service: &Arc<Service>) -> Result<Self, StateError> {
        let caller: Caller = request.extensions.get().cloned().unwrap_or_default();
        let parameters = QueryString::<ScopeParameters>::try_from_uri(&request.uri)
            .map_err(|rejection| StateError::bad_request(rejection.body_text()))?;
        let named_namespace = header(&request.headers, NAMESPACE_HEADER)?.or(parameters.namespace.as_deref());
        let named_keyspace = header(&request.headers, KEYSPACE_HEADER)?.or(parameters.keyspace.as_deref());

        let namespace = caller.optional_namespace(named_namespace)?;
        let keyspace = match (&caller, namespace, named_keyspace) {
            (Caller::Function { namespace, name }, ..) => {
                keyspace_of_function(service, namespace, name, named_keyspace).await?
            }
            (_, Some(namespace), Some(name)) => keyspace_of_administrator(namespace, name)?,
            _ => {
                let cause = "the parameters `scope-namespace` and `scope-keyspace` are both required";
                return Err(StateError::bad_request(cause));
            }
        };
        let limits = service.directory.open(&keyspace).await?;
        Ok(Self { service: service.clone(), keyspace, limits })
    }
}

async fn keyspace_of_function(
    service: &Service,
    namespace: &str,
    function: &str,
    named: Option<&str>,
) -> Result<Keyspace, StateError> {
    let is_as_named = |keyspace: &Keyspace| named.is_none_or(|name| name == keyspace.name);
    if let Some(keyspace) = service.directory.keyspace_of(namespace, function).filter(is_as_named) {
        return Ok(keyspace);
    }

    // The function may have been given its keyspace a moment ago, so only the store can refuse it.
    let live = service.work.resources().find::<Function>(namespace, function).await?;
    let Some(keyspace) = live.as_ref().and_then(Keyspace::named_by) else {
        return Err(StateError::forbidden(format!(
            "the function {function:?} has no state; add it with `fissile function update --name {function} --state`"
        )));
    };
    if !is_as_named(&keyspace) {
        let own = &keyspace.name;
        return Err(StateError::forbidden(format!(
            "the function {function:?} may use only the keyspace {own:?}"
        )));
    }
    service.directory.catch_up(|index| index.keyspace_of(namespace, function) == Some(&keyspace)).await?;
    Ok(keyspace)
}

fn keyspace_of_administrator(namespace: String, name: &str) -> Result<Keyspace, StateError> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if name.is_empty() || name.len() > MAX_KEYSPACE_BYTES || !name.bytes().all(is_allowed) {
        return Err(StateError::bad_request(format!("{name:?} is not the name of a keyspace")));
    }
    Ok(Keyspace { namespace, name: name.into() })
}

/// A header's text, unless it is absent or empty.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, StateError> {
    let Some(value) = headers.get(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    value.to_str().map(Some).map_err(|_| StateError::bad_request(format!("the header {name} is not ASCII")))
}
