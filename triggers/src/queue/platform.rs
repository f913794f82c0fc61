//! The brokers that the platform's operator has configured.

use std::{collections::HashMap, fmt};

use fissile_egress::EgressRules;

use super::{
    broker::Driver,
    drivers::{self, UnknownBroker},
};

/// The platform's own brokers, which serve the triggers that name none.
#[derive(Clone, Default)]
pub struct PlatformBrokers {
    by_driver: HashMap<&'static str, PlatformBroker>,
    egress: EgressRules,
}

/// The platform's broker of one kind.
#[derive(Clone, Default)]
pub(super) struct PlatformBroker {
    pub(super) address: Option<String>,
    pub(super) secret: Option<SecretRef>,
    /// Where a trigger may have a broker of its own in place of this one.
    pub(super) egress: EgressRules,
}

#[derive(Clone)]
pub(super) struct SecretRef {
    pub(super) namespace: String,
    pub(super) name: String,
}

impl SecretRef {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl PlatformBrokers {
    /// The address for a `messageQueueType`, in the form that a trigger's metadata has it.
    pub fn at(type_: &str, address: &str) -> Result<Self, UnknownBroker> {
        Self::single(type_, PlatformBroker { address: Some(address.to_owned()), ..Default::default() })
    }

    /// The secret that holds the other settings for a `messageQueueType`, or all of them.
    pub fn in_secret(type_: &str, namespace: &str, name: &str) -> Result<Self, UnknownBroker> {
        Self::single(
            type_,
            PlatformBroker { secret: Some(SecretRef::new(namespace, name)), ..Default::default() },
        )
    }

    /// Both together. Where they differ, `other` wins.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        for (driver_name, new) in other.by_driver {
            let old = self.by_driver.remove(driver_name).unwrap_or_default();
            let address = new.address.or(old.address);
            let secret = new.secret.or(old.secret);
            self.by_driver.insert(driver_name, PlatformBroker { address, secret, ..old });
        }
        self
    }

    /// Limits where triggers may have brokers of their own. The platform's may be anywhere.
    #[must_use]
    pub fn with_egress(self, egress: EgressRules) -> Self {
        Self { egress, ..self }
    }

    pub(super) fn for_driver(&self, driver: &Driver) -> PlatformBroker {
        let broker = self.by_driver.get(driver.name()).cloned().unwrap_or_default();
        PlatformBroker { egress: self.egress.clone(), ..broker }
    }

    fn single(type_: &str, broker: PlatformBroker) -> Result<Self, UnknownBroker> {
        let driver = drivers::find(type_)?;
        Ok(Self { by_driver: HashMap::from([(driver.name(), broker)]), ..Self::default() })
    }
}

/// Shows only the kinds of broker, because an address may hold a password.
impl fmt::Debug for PlatformBrokers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.by_driver.keys()).finish()
    }
}
