//! What all the tenants together amount to: which namespaces are served, and what each is granted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use router_core::{Reservation, Reservations};

use crate::{FissionTenant, Resource, Validate, parse_size};

/// The namespaces whose objects the platform acts on. By default, all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServedNamespaces {
    /// All but these.
    AllBut(BTreeSet<String>),
    /// Only these.
    Only(BTreeSet<String>),
}

impl Default for ServedNamespaces {
    fn default() -> Self {
        Self::AllBut(BTreeSet::new())
    }
}

impl ServedNamespaces {
    /// Whether this is one of them.
    pub fn contains(&self, namespace: &str) -> bool {
        match self {
            Self::AllBut(excluded) => !excluded.contains(namespace),
            Self::Only(included) => included.contains(namespace),
        }
    }
}

/// What is in effect for one namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tenant {
    /// The most instances of all its functions together.
    pub max_instances: Option<u32>,
    /// The most requests that a router holds for them.
    pub max_held_requests: Option<u32>,
    /// The most bytes in its queues, and again in its topics, and again in its state.
    pub max_durable_bytes: Option<u64>,
    /// Those that it has asked for, less those that an older tenant has.
    pub reservations: Vec<Reservation>,
    function_namespace: Option<String>,
    builder_namespace: Option<String>,
}

/// Why some or all of a [`FissionTenant`] is not in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantProblem {
    /// For the condition `Ready`.
    pub reason: &'static str,
    /// For a person.
    pub message: String,
}

/// The operator's settings for all namespaces. By default, all are served, and none has a limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenancy {
    /// The namespaces whose objects the platform acts on.
    pub served: ServedNamespaces,
    by_namespace: BTreeMap<String, Tenant>,
    reservations: Reservations,
    /// By the tenant's name.
    problems: BTreeMap<String, TenantProblem>,
}

impl Tenancy {
    /// The older tenant wins where two have the same namespace, or the same reservation.
    pub fn of<'a>(tenants: impl IntoIterator<Item = &'a FissionTenant>) -> Self {
        let mut oldest_first: Vec<_> = tenants.into_iter().collect();
        oldest_first.sort_by_key(|tenant| (tenant.created(), tenant.name()));

        let mut tenancy = Self::default();
        for tenant in oldest_first {
            if let Some(problem) = tenancy.add(tenant) {
                tenancy.problems.insert(tenant.name().to_owned(), problem);
            }
        }
        tenancy
    }

    /// What is valid in a tenant takes effect even if the rest doesn't, so that one slip lifts no other limit.
    fn add(&mut self, tenant: &FissionTenant) -> Option<TenantProblem> {
        let spec = &tenant.spec;
        if self.by_namespace.contains_key(&spec.namespace) {
            let message = format!("an older tenant has the namespace {:?}", spec.namespace);
            return Some(TenantProblem { reason: "DuplicateTenant", message });
        }
        let invalid =
            |faults: crate::Faults| TenantProblem { reason: "InvalidSpec", message: faults.to_string() };
        let mut problem = tenant.validate().err().map(invalid);

        let mut reservations = Vec::new();
        for reservation in spec.reservations.iter().filter_map(|text| text.parse().ok()) {
            match self.reservations.insert(&reservation, &spec.namespace) {
                Ok(()) => reservations.push(reservation),
                Err(owner) => {
                    let message = format!("{reservation} is reserved for the namespace {owner:?}");
                    problem.get_or_insert(TenantProblem { reason: "ReservationConflict", message });
                }
            }
        }

        let count = |count: Option<i64>| u32::try_from(count?).ok().filter(|count| *count > 0);
        let namespace = |name: &String| crate::is_dns_label(name).then(|| name.clone());
        let in_effect = Tenant {
            max_instances: count(spec.quota.instances),
            max_held_requests: count(spec.quota.held_requests),
            max_durable_bytes: parse_size(&spec.quota.durable_storage),
            reservations,
            function_namespace: namespace(&spec.function_namespace),
            builder_namespace: namespace(&spec.builder_namespace),
        };
        self.by_namespace.insert(spec.namespace.clone(), in_effect);
        problem
    }

    /// Says where a namespace's pods run, unless its tenant does.
    pub fn place_pods_by_default(
        &mut self,
        namespace: &str,
        functions: Option<&str>,
        builders: Option<&str>,
    ) {
        let tenant = self.by_namespace.entry(namespace.to_owned()).or_default();
        tenant.function_namespace = tenant.function_namespace.take().or(functions.map(str::to_owned));
        tenant.builder_namespace = tenant.builder_namespace.take().or(builders.map(str::to_owned));
    }

    /// What is in effect for a namespace, if anything is.
    pub fn tenant(&self, namespace: &str) -> Option<&Tenant> {
        self.by_namespace.get(namespace)
    }

    /// Each namespace for which something is in effect.
    pub fn tenants(&self) -> impl Iterator<Item = (&str, &Tenant)> {
        self.by_namespace.iter().map(|(namespace, tenant)| (namespace.as_str(), tenant))
    }

    /// What is wrong with the [`FissionTenant`] of this name.
    pub fn problem_of(&self, tenant_name: &str) -> Option<&TenantProblem> {
        self.problems.get(tenant_name)
    }

    /// Where the pods of a namespace's functions run.
    pub fn function_namespace<'a>(&'a self, namespace: &'a str) -> &'a str {
        self.tenant(namespace).and_then(|tenant| tenant.function_namespace.as_deref()).unwrap_or(namespace)
    }

    /// Where the pods of its builds run.
    pub fn builder_namespace<'a>(&'a self, namespace: &'a str) -> &'a str {
        self.tenant(namespace).and_then(|tenant| tenant.builder_namespace.as_deref()).unwrap_or(namespace)
    }

    /// The namespace for which a route's host and path are reserved, if they are.
    pub fn owner_of(&self, host: &str, path: &str) -> Option<&str> {
        self.reservations.owner_of(host, path)
    }

    /// A tenancy that never changes, for [`Store::with_tenancy`](crate::Store::with_tenancy).
    pub fn fixed(self) -> tokio::sync::watch::Receiver<Arc<Self>> {
        tokio::sync::watch::channel(Arc::new(self)).1
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tenant(name: &str, year: u32, spec: serde_json::Value) -> FissionTenant {
        let metadata = json!({"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        FissionTenant::from_json(&json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn the_older_tenant_wins_and_the_rest_of_a_faulty_one_holds() {
        let tenancy = Tenancy::of(&[
            tenant("again", 2003, json!({"namespace": "shop", "quota": {"instances": 99}})),
            tenant("bank", 2002, json!({"namespace": "bank", "reservations": ["/shop", "/bank"]})),
            tenant("shop", 2001, json!({"namespace": "shop", "reservations": ["/shop"]})),
            tenant(
                "slip",
                2004,
                json!({"namespace": "slip", "quota": {"instances": 2, "durableStorage": "x"}}),
            ),
        ]);
        let reason = |name| tenancy.problem_of(name).map(|problem| problem.reason);
        assert_eq!(
            ["shop", "bank", "again", "slip"].map(reason),
            [None, Some("ReservationConflict"), Some("DuplicateTenant"), Some("InvalidSpec")]
        );
        assert_eq!(["/shop", "/bank"].map(|path| tenancy.owner_of("", path)), [Some("shop"), Some("bank")]);
        assert_eq!(["shop", "slip"].map(|it| tenancy.tenant(it).unwrap().max_instances), [None, Some(2)]);
    }
}
