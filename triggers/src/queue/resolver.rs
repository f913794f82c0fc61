//! Gathers a trigger's settings from its metadata, its secret and the platform's broker.

use fissile_resources::{Error, MessageQueueTrigger, Query, Resource, Secret, Store};
use futures_util::{Stream, StreamExt, stream};

use super::{
    broker::Driver,
    platform::{PlatformBroker, SecretRef},
    settings::Settings,
};

pub(super) struct SettingsResolver<'a> {
    pub(super) trigger: &'a MessageQueueTrigger,
    pub(super) driver: &'static Driver,
    pub(super) platform: &'a PlatformBroker,
    pub(super) store: &'a Store,
}

/// Why there are no settings to connect with.
pub(super) enum ResolveError {
    /// A secret could not be read.
    Store(Error),
    /// The secret with this name doesn't exist.
    SecretNotFound(String),
    /// Neither the trigger nor the platform gives an address.
    NoBroker,
}

impl SettingsResolver<'_> {
    /// Yields whenever a secret that the settings may come from changes. It never ends.
    pub(super) fn secret_changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        let mut watches = Vec::new();
        for secret in self.trigger_secret().iter().chain(&self.platform.secret) {
            let query = Query::namespace(&secret.namespace).fields(format!("metadata.name={}", secret.name));
            watches.push(self.store.watch::<Secret>(query));
        }
        // With no secret to watch, `select_all` alone would end at once.
        stream::select_all(watches).map(drop).chain(stream::pending())
    }

    pub(super) async fn resolve(&self) -> Result<Settings, ResolveError> {
        let mut settings = Settings::default();
        settings.egress = self.platform.egress.clone();
        for (key, value) in &self.trigger.spec.metadata {
            settings.set(key, value);
        }
        if let Some(secret) = self.trigger_secret() {
            settings.add_secret(&read_secret(self.store, &secret).await?);
        }

        // The platform's credentials must never go to an address that a trigger chose.
        let names_own_broker = settings.first_of(self.driver.address_keys).is_some();
        if !names_own_broker {
            let platform = platform_settings(self.store, self.driver, self.platform).await?;
            settings.override_with_platform(platform, self.driver.address_keys);
        }
        Ok(settings)
    }

    fn trigger_secret(&self) -> Option<SecretRef> {
        match self.trigger.spec.secret.as_str() {
            "" => None,
            name => Some(SecretRef::new(self.trigger.namespace(), name)),
        }
    }
}

/// The settings of the platform's own broker.
pub(super) async fn platform_settings(
    store: &Store,
    driver: &Driver,
    platform: &PlatformBroker,
) -> Result<Settings, ResolveError> {
    let mut settings = Settings::default();
    if let Some(secret) = &platform.secret {
        settings.add_secret(&read_secret(store, secret).await?);
    }
    if let Some(address) = &platform.address {
        settings.set(driver.main_address_key(), address);
    }

    if settings.first_of(driver.address_keys).is_none() {
        return Err(ResolveError::NoBroker);
    }
    Ok(settings)
}

async fn read_secret(store: &Store, secret: &SecretRef) -> Result<Secret, ResolveError> {
    let found = store.find(&secret.namespace, &secret.name).await.map_err(ResolveError::Store)?;
    found.ok_or_else(|| ResolveError::SecretNotFound(secret.name.clone()))
}
