//! The part of the feed that a router asks for.

use std::{collections::HashSet, sync::Arc};

use fissile_protocol::feed::{Bucket, Subscription};

/// The part of the feed that a router asks for. The default is all of it.
#[derive(Clone, Debug, Default)]
pub struct Interest {
    /// `None` stands for every namespace.
    pub(crate) namespaces: Option<Arc<HashSet<Arc<str>>>>,
    /// Whether it hears of a function's endpoints only while it has traffic for that function.
    pub endpoints_on_demand: bool,
}

impl Interest {
    /// Whether the namespace is in the router's shard.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
    }

    pub(crate) fn takes_from_log(&self, bucket: Bucket) -> bool {
        !(self.endpoints_on_demand && bucket.is_for_endpoints())
    }
}

impl From<&Subscription> for Interest {
    fn from(subscription: &Subscription) -> Self {
        let namespaces: HashSet<Arc<str>> =
            subscription.namespaces.iter().map(|namespace| namespace.as_str().into()).collect();
        Self {
            namespaces: (!namespaces.is_empty()).then(|| Arc::new(namespaces)),
            endpoints_on_demand: subscription.endpoints_on_demand,
        }
    }
}
