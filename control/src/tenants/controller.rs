//! Makes a tenant for each namespace that is labelled for one, and writes the tenants' statuses.

use std::collections::HashSet;
use std::time::Duration;

use fissile_resources::{Condition, Error, FissionTenant, Resource, Tenancy};
use tokio::time::sleep;

use super::follower::{Objects, Tenants};
use super::options::Mode;

const RETRY_DELAY: Duration = Duration::from_secs(5);

impl Tenants {
    /// Never returns.
    pub(crate) async fn reconcile_forever(self) {
        let mut changes = self.objects.subscribe();
        loop {
            let objects = changes.borrow_and_update().clone().unwrap_or_default();
            let mut is_done = true;
            for namespace in self.labelled_without_tenant(&objects) {
                is_done &= log_failure(namespace, self.create_for(namespace).await);
            }
            let tenancy = self.store.tenancy();
            for tenant in objects.tenants.values() {
                let ready = self.ready_condition(tenant, &objects, &tenancy);
                is_done &= log_failure(tenant.name(), self.write_status(tenant, ready).await);
            }

            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(RETRY_DELAY), if !is_done => {}
            }
        }
    }

    fn labelled_without_tenant<'a>(&self, objects: &'a Objects) -> Vec<&'a str> {
        if self.options.mode != Mode::Dynamic {
            return Vec::new();
        }
        let with_tenant: HashSet<_> = objects.tenants.values().map(|tenant| &tenant.spec.namespace).collect();
        let labelled = objects.namespaces.iter().filter(|(_, enabled)| **enabled == Some(true));
        labelled.filter(|(name, _)| !with_tenant.contains(name)).map(|(name, _)| name.as_str()).collect()
    }

    async fn create_for(&self, namespace: &str) -> Result<(), Error> {
        let mut tenant = FissionTenant::default();
        tenant.metadata.name = Some(namespace.to_owned());
        tenant.metadata.annotations = Some([(FissionTenant::MANAGED_BY.into(), "label".into())].into());
        tenant.spec.namespace = namespace.to_owned();
        match self.store.create(&tenant).await {
            // The watch has yet to report the one that the last pass made.
            Ok(_) | Err(Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn ready_condition(&self, tenant: &FissionTenant, objects: &Objects, tenancy: &Tenancy) -> Condition {
        let not_ready =
            |reason, message: &str| Condition::new("Ready", false, reason, message, tenant.generation());
        let namespace = &tenant.spec.namespace;
        if let Some(problem) = tenancy.problem_of(tenant.name()) {
            return not_ready(problem.reason, &problem.message);
        }
        if !tenancy.served.contains(namespace) {
            return not_ready(
                "NamespaceNotListed",
                &format!("the installation's namespaces lack {namespace:?}"),
            );
        }

        let listed = self.options.listed_pod_namespaces();
        for needed in [namespace, tenancy.function_namespace(namespace), tenancy.builder_namespace(namespace)]
        {
            if self.options.watches_namespaces() && !objects.namespaces.contains_key(needed) {
                return not_ready("NamespaceNotFound", &format!("the namespace {needed:?} does not exist"));
            }
            if listed.as_ref().is_some_and(|listed| !listed.iter().any(|name| name == needed)) {
                return not_ready(
                    "NamespaceNotListed",
                    &format!("the installation's namespaces lack {needed:?}"),
                );
            }
        }
        Condition::new("Ready", true, "Onboarded", "", tenant.generation())
    }

    async fn write_status(&self, tenant: &FissionTenant, ready: Condition) -> Result<(), Error> {
        let set_status = |stored: &mut FissionTenant| {
            stored.status.observed_generation = tenant.generation();
            ready.clone().set_in(&mut stored.status.conditions);
        };
        let mut updated = tenant.clone();
        set_status(&mut updated);
        if updated == *tenant {
            return Ok(());
        }
        match self.store.update_status("", tenant.name(), set_status).await {
            Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Returns whether it succeeded.
fn log_failure(tenant: &str, outcome: Result<(), Error>) -> bool {
    outcome.inspect_err(|error| tracing::warn!(tenant, "can't write a tenant: {error}")).is_ok()
}
