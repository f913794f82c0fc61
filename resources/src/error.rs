//! What can go wrong with an object or a store.

use std::fmt;

use crate::Kind;

/// Why a store operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the object's kind and name")]
pub enum Error {
    /// No such object.
    #[error("{kind} {name:?} not found")]
    NotFound { kind: Kind, name: String },
    /// The name is taken.
    #[error("{kind} {name:?} already exists")]
    AlreadyExists { kind: Kind, name: String },
    /// The object has changed since the given `resourceVersion`, or has another `uid`.
    #[error("{kind} {name:?} has been modified; read it again and retry")]
    Conflict { kind: Kind, name: String },
    /// The object breaks rules, or doesn't have its kind's shape.
    #[error("{kind} {name:?} is invalid: {faults}")]
    Invalid { kind: Kind, name: String, faults: Faults },
    /// The changes since that `resourceVersion` are no longer kept. List again.
    #[error("the resource version is too old")]
    Expired,
    /// The request was refused for another reason, such as a bad selector or missing rights.
    #[error("{message}")]
    Refused { status: u16, message: String },
    /// The store could not be reached, read or written.
    #[error("{0}")]
    Unavailable(String),
    /// The store's file is damaged, and it refuses all further work.
    #[error("{0}")]
    Damaged(String),
}

impl Error {
    /// Whether this is [`Error::NotFound`].
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound { .. })
    }

    /// Whether the API doesn't serve the kind at all, as when a cluster lacks its CRD.
    pub fn is_missing_kind(&self) -> bool {
        matches!(self, Self::Refused { status: 404, .. })
    }

    /// Whether this is [`Error::AlreadyExists`].
    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::AlreadyExists { .. })
    }

    /// Whether this is [`Error::Conflict`].
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict { .. })
    }

    /// A refusal with status 400.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::Refused { status: 400, message: message.into() }
    }
}

/// What is wrong with one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The field's path, such as `spec.secrets[0].name`.
    pub field: String,
    /// The rule that it breaks.
    pub message: String,
}

/// Everything that is wrong with an object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    /// A single fault.
    pub fn one(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self(vec![Fault { field: field.into(), message: message.into() }])
    }

    /// The store error for the object that has these faults.
    pub fn of(self, kind: Kind, name: &str) -> Error {
        Error::Invalid { kind, name: name.to_owned(), faults: self }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Fault { field, message }) in self.0.iter().enumerate() {
            write!(formatter, "{}{field}: {message}", if index == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

impl std::error::Error for Faults {}
