//! The variables that a container ends up with.

use std::collections::BTreeMap;
use std::fmt;

/// Stands for a host's name until it has one. No real value holds a zero byte.
pub(super) const HOST_NAME: &str = "\0";

/// Variables and their values, some of which may be secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Variables(pub(super) BTreeMap<String, String>);

impl Variables {
    /// The variables of the instance that has this name.
    pub(crate) fn for_instance(&self, instance: &str) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.clone(), value.replace(HOST_NAME, instance))).collect()
    }

    /// Those that `others` lacks, or has with another value.
    pub(crate) fn without(mut self, others: &Self) -> Self {
        self.0.retain(|name, value| others.0.get(name) != Some(value));
        self
    }

    /// The variables as they are for all instances.
    pub(crate) fn as_map(&self) -> &BTreeMap<String, String> {
        &self.0
    }
}

/// Leaves the values out.
impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
