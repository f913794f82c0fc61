//! Names the thing that a change puts or removes. A later change with the same key replaces an earlier one.

use std::sync::Arc;

use fissile_protocol::feed::{self, Bucket, change::Kind};

use crate::Publication;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) namespace: Arc<str>,
    name: Arc<str>,
    pub(crate) subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Function,
    /// One of the function's endpoints, by its id.
    Endpoint(Arc<str>),
    /// The function's failure to start.
    Failure,
    Alias,
    Route,
    Policy,
    /// Its limit and reservations.
    Namespace,
}

impl Key {
    /// The key of a change, and whether the change puts something there.
    pub(crate) fn of(publication: &Publication) -> (Self, bool) {
        let (subject, is_put) = match &publication.change {
            Kind::PutFunction(_) => (Subject::Function, true),
            Kind::RemoveFunction(_) => (Subject::Function, false),
            Kind::PutEndpoint(endpoint) => (Subject::Endpoint(endpoint.id.as_str().into()), true),
            Kind::DrainEndpoint(id) | Kind::CloseStreams(id) => {
                (Subject::Endpoint(id.as_str().into()), false)
            }
            Kind::SetAvailability(availability) => (Subject::Failure, availability.failure.is_some()),
            Kind::PutAlias(_) => (Subject::Alias, true),
            Kind::RemoveAlias(_) => (Subject::Alias, false),
            Kind::PutRoute(_) => (Subject::Route, true),
            Kind::RemoveRoute(_) => (Subject::Route, false),
            Kind::PutPolicy(_) => (Subject::Policy, true),
            Kind::RemovePolicy(_) => (Subject::Policy, false),
            Kind::PutNamespace(_) => (Subject::Namespace, true),
            Kind::RemoveNamespace(_) => (Subject::Namespace, false),
        };
        (Self { namespace: publication.namespace.clone(), name: publication.name.clone(), subject }, is_put)
    }

    /// The key of this function's failure.
    pub(crate) fn failure(&self) -> Self {
        Self { subject: Subject::Failure, ..self.clone() }
    }

    pub(crate) fn bucket(&self) -> Bucket {
        match self.subject {
            Subject::Endpoint(_) => Bucket::of_endpoints(&self.namespace, &self.name),
            _ => Bucket::of(&self.namespace, &self.name),
        }
    }

    /// The change that leaves nothing at this key.
    pub(crate) fn removal(&self) -> Kind {
        let name = feed::FunctionName { namespace: self.namespace.to_string(), name: self.name.to_string() };
        match &self.subject {
            Subject::Function => Kind::RemoveFunction(name),
            Subject::Endpoint(id) => Kind::DrainEndpoint(id.to_string()),
            Subject::Failure => {
                Kind::SetAvailability(feed::Availability { function: Some(name), failure: None })
            }
            Subject::Alias => Kind::RemoveAlias(name),
            Subject::Route => Kind::RemoveRoute(format!("{}/{}", self.namespace, self.name)),
            Subject::Policy => Kind::RemovePolicy(format!("{}/{}", self.namespace, self.name)),
            Subject::Namespace => Kind::RemoveNamespace(self.namespace.to_string()),
        }
    }
}
