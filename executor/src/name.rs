//! The key by which the executor knows a function or an environment.

use std::fmt;
use std::sync::Arc;

use fissile_protocol::feed;
use fissile_resources::Resource;

/// An object's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// The namespace.
    pub namespace: Arc<str>,
    /// The name.
    pub name: Arc<str>,
}

impl Name {
    /// Joins a namespace and a name.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The name of an object.
    pub fn of(object: &impl Resource) -> Self {
        Self::new(object.namespace(), object.name())
    }

    /// Another name in the same namespace.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }

    /// The name of one of this function's versions or aliases: `<function>:<qualifier>`.
    #[must_use]
    pub fn qualified(&self, qualifier: &str) -> Self {
        self.sibling(&format!("{}:{qualifier}", self.name))
    }

    /// The version or alias in a [qualified](Self::qualified) name.
    pub fn qualifier(&self) -> Option<&str> {
        self.name.split_once(':').map(|(_, qualifier)| qualifier)
    }

    /// The function's own name, without any version or alias.
    #[must_use]
    pub fn unqualified(&self) -> Self {
        match self.name.split_once(':') {
            Some((function, _)) => self.sibling(function),
            None => self.clone(),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl From<&feed::FunctionName> for Name {
    fn from(name: &feed::FunctionName) -> Self {
        Self::new(&name.namespace, &name.name)
    }
}

impl From<&Name> for feed::FunctionName {
    fn from(name: &Name) -> Self {
        Self { namespace: name.namespace.to_string(), name: name.name.to_string() }
    }
}
