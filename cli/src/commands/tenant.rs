//! `fissile tenant`.

use anyhow::{Context as _, Result, bail, ensure};
use clap::{Args, Subcommand};
use fissile_resources::{FissionTenant, Kind, Query, Resource, Tenancy, TenantQuota, parse_size};

use crate::{
    arguments::{
        flags::{OutputFlag, set_if_given},
        values,
    },
    objects::{self, conditions},
    output,
    platform::{Context, Platform},
};

pub(super) const EXAMPLES: &str = "\
Examples:
  fissile tenant enable -n shop --reserve shop.example.com,/shop --max-instances 50
  fissile tenant enable -n shop --function-namespace shop-pods
  fissile tenant status -n shop";

const COLUMNS: [&str; 5] = ["NAME", "NAMESPACE", "FUNCTION-NS", "READY", "SOURCE"];

#[derive(Subcommand)]
pub(crate) enum TenantCommand {
    /// Make the namespace of -n a tenant, or change the settings that are given
    Enable(EnableFlags),
    /// Delete the tenant of -n, with its reservations and quotas. The namespace's objects stay
    Disable {
        /// Do it although the namespace has functions
        #[arg(short, long)]
        force: bool,
    },
    /// Show the tenant of -n
    Status(OutputFlag),
    /// List tenants
    List(OutputFlag),
}

#[derive(Args)]
pub(crate) struct EnableFlags {
    /// The hosts and path prefixes at which only its routes are served; '' means none
    #[arg(long = "reserve", value_name = "HOST|PATH,...", value_delimiter = ',')]
    reservations: Option<Vec<String>>,
    /// The most instances of all its functions together; 0 lifts the quota
    #[arg(long, value_name = "N")]
    max_instances: Option<u32>,
    /// The most requests that each router holds for them; 0 lifts the quota
    #[arg(long, value_name = "N")]
    max_held_requests: Option<u32>,
    /// The most that it keeps in each of queues, topics and state, such as 500Mi; 0 lifts the quota
    #[arg(long, value_name = "SIZE")]
    max_durable_storage: Option<String>,
    /// In a cluster, run its functions' pods in this namespace
    #[arg(long, value_name = "NAME")]
    function_namespace: Option<String>,
    /// In a cluster, run its builds in this namespace
    #[arg(long, value_name = "NAME")]
    builder_namespace: Option<String>,
}

impl EnableFlags {
    fn apply(&self, tenant: &mut FissionTenant) {
        let spec = &mut tenant.spec;
        if let Some(reservations) = &self.reservations {
            spec.reservations = values::trimmed_items(reservations);
        }
        set_if_given(&mut spec.function_namespace, &self.function_namespace);
        set_if_given(&mut spec.builder_namespace, &self.builder_namespace);

        let unless_zero = |count: u32| (count > 0).then_some(i64::from(count));
        set_if_given(&mut spec.quota.instances, &self.max_instances.map(unless_zero));
        set_if_given(&mut spec.quota.held_requests, &self.max_held_requests.map(unless_zero));
        if let Some(size) = &self.max_durable_storage {
            spec.quota.durable_storage =
                if parse_size(size) == Some(0) { String::new() } else { size.clone() };
        }
    }
}

impl TenantCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        if matches!(self, Self::Enable(_) | Self::Disable { .. }) {
            ensure!(context.names_namespace(), "give the tenant's namespace with -n");
        }
        match self {
            Self::Enable(flags) => enable(context.platform_for_writing().await?, &flags).await,
            Self::Disable { force } => disable(context.platform_for_writing().await?, force).await,
            Self::Status(output) => {
                let tenant = require_tenant(context.platform().await?).await?;
                output.format.print(tenant.to_json(), || {
                    output::print_table(&COLUMNS, [row(&tenant)]);
                    output::print_fields(details(&tenant));
                })
            }
            Self::List(output) => {
                let tenants = list(context.platform().await?).await?;
                let values = tenants.iter().map(Resource::to_json).collect();
                output.format.print(values, || output::print_table(&COLUMNS, tenants.iter().map(row)))
            }
        }
    }
}

async fn list(platform: &Platform) -> Result<Vec<FissionTenant>> {
    match platform.store.list(&Query::all()).await {
        Err(error) if error.is_missing_kind() => {
            bail!("{} has no tenants; upgrade it, and on Kubernetes its CRDs too", platform.description)
        }
        listed => Ok(listed?),
    }
}

/// If a namespace has several tenants, the oldest is the one in effect.
fn tenant_of<'a>(tenants: &'a [FissionTenant], namespace: &str) -> Option<&'a FissionTenant> {
    let own = tenants.iter().filter(|tenant| tenant.spec.namespace == namespace);
    own.min_by_key(|tenant| tenant.created())
}

async fn require_tenant(platform: &Platform) -> Result<FissionTenant> {
    let tenants = list(platform).await?;
    let tenant = tenant_of(&tenants, &platform.namespace).cloned();
    tenant.with_context(|| format!("namespace '{}' has no tenant", platform.namespace))
}

async fn enable(platform: &Platform, flags: &EnableFlags) -> Result<()> {
    let tenants = list(platform).await?;
    let stored = tenant_of(&tenants, &platform.namespace);
    let mut tenant = stored.cloned().unwrap_or_else(|| FissionTenant::named("", &platform.namespace));
    tenant.metadata.namespace = None;
    tenant.spec.namespace.clone_from(&platform.namespace);
    flags.apply(&mut tenant);
    objects::validate(&tenant)?;
    if flags.reservations.is_some() {
        refuse_takeovers(&tenants, &tenant)?;
    }

    let name = tenant.name();
    if stored.is_some() {
        platform.store.update("", name, |tenant| flags.apply(tenant)).await?;
        say!("tenant '{name}' updated");
    } else {
        platform.store.create(&tenant).await?;
        say!("tenant '{name}' created");
    }

    match conditions::once_decided::<FissionTenant>(platform, "", name).await? {
        None => warn!("the platform has not said whether the tenant is in effect; run `fissile check`"),
        Some(found) => {
            if let Some(trouble) = conditions::first_trouble(&found) {
                warn!("{}: {}", trouble.reason, trouble.message);
            }
        }
    }
    Ok(())
}

/// The daemon gives a reservation to the older tenant, which may be the one that has only now asked for it.
fn refuse_takeovers(stored: &[FissionTenant], tenant: &FissionTenant) -> Result<()> {
    let others = stored.iter().filter(|other| other.spec.namespace != tenant.spec.namespace);
    let own = Tenancy::of([tenant]);
    let wanted: Vec<_> = own.tenants().flat_map(|(_, granted)| &granted.reservations).collect();
    for (owner, granted) in Tenancy::of(others).tenants() {
        if let Some(taken) = granted.reservations.iter().find(|reservation| wanted.contains(reservation)) {
            bail!("{taken} is reserved for namespace '{owner}'");
        }
    }
    Ok(())
}

async fn disable(platform: &Platform, force: bool) -> Result<()> {
    let tenant = require_tenant(platform).await?;
    if !force {
        let functions =
            platform.store.raw().list(Kind::FUNCTION, &platform.namespace_query().metadata_only()).await?;
        let count = output::counted(&functions.items.len().into(), "function");
        ensure!(
            functions.items.is_empty(),
            "namespace '{}' has {count}; give --force to go on",
            platform.namespace
        );
    }
    platform.store.delete::<FissionTenant>("", tenant.name()).await?;
    say!("tenant '{}' deleted", tenant.name());
    Ok(())
}

fn row(tenant: &FissionTenant) -> Vec<String> {
    vec![
        tenant.name().to_owned(),
        tenant.spec.namespace.clone(),
        tenant.spec.function_namespace.clone(),
        conditions::readiness_with_reason(&tenant.status.conditions),
        tenant.annotation(FissionTenant::MANAGED_BY).unwrap_or("user").to_owned(),
    ]
}

fn details(tenant: &FissionTenant) -> Vec<(&'static str, String)> {
    let TenantQuota { instances, held_requests, durable_storage, .. } = &tenant.spec.quota;
    let count = |count: &Option<i64>| count.map(|count| format!("at most {count}")).unwrap_or_default();
    let trouble = conditions::first_trouble(&tenant.status.conditions);
    vec![
        ("Builds in", tenant.spec.builder_namespace.clone()),
        ("Reserved", tenant.spec.reservations.join(", ")),
        ("Instances", count(instances)),
        ("Held requests", count(held_requests)),
        ("Storage", durable_storage.clone()),
        ("Problem", trouble.map(|trouble| trouble.message.clone()).unwrap_or_default()),
    ]
}
