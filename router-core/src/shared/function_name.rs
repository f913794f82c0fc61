//! The name by which routes, endpoints and reports refer to a function.

use std::{fmt, sync::Arc};

/// A function's namespace and name. Cheap to clone.
///
/// A version or an alias is named `<function>:<qualifier>`. To a router, a version is a function like any
/// other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionName(Arc<NamespacedName>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct NamespacedName {
    namespace: Box<str>,
    name: Box<str>,
    /// The length of `name` up to its colon. Every request needs it, so it is found once.
    unqualified_length: usize,
}

impl FunctionName {
    /// Names a function.
    pub fn new(namespace: &str, name: &str) -> Self {
        let unqualified_length = name.find(':').unwrap_or(name.len());
        Self(Arc::new(NamespacedName { namespace: namespace.into(), name: name.into(), unqualified_length }))
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The name within the namespace.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name without its version or alias.
    #[inline]
    pub fn unqualified_name(&self) -> &str {
        &self.0.name[..self.0.unqualified_length]
    }

    /// The version or alias, if the name has one.
    pub fn qualifier(&self) -> Option<&str> {
        self.0.name.get(self.0.unqualified_length + 1..)
    }
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}
