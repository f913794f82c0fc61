//! The tenancy's flags, and the namespaces that each mode serves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fissile_resources::{FissionTenant, ServedNamespaces, Tenancy, is_dns_label};

/// A function there could read the secrets of Kubernetes itself.
const SYSTEM_NAMESPACES: [&str; 3] = ["kube-node-lease", "kube-public", "kube-system"];

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Mode {
    /// All, but for Kubernetes' own and those labelled fission.io/enabled=false
    #[default]
    Cluster,
    /// Those that have a FissionTenant
    Dynamic,
    /// Those of --namespaces. The daemon needs rights in no other
    Static,
}

/// The value of each namespace's label `fission.io/enabled`, if it has a valid one.
pub(super) type NamespaceLabels = BTreeMap<String, Option<bool>>;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct TenancyOptions {
    /// Which namespaces are served
    #[arg(long = "tenancy", value_name = "MODE", value_enum, default_value_t, requires = "cluster")]
    pub(super) mode: Mode,
    /// The namespaces of --tenancy static
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = namespace)]
    #[arg(required_if_eq("mode", "static"), requires = "cluster")]
    pub(super) namespaces: Vec<String>,
    /// Where the pods of the namespace `default` run, unless its tenant says
    #[arg(long, value_name = "NAME", value_parser = namespace, requires = "cluster")]
    function_namespace: Option<String>,
    /// Where its builds run, unless its tenant says
    #[arg(long, value_name = "NAME", value_parser = namespace, requires = "cluster")]
    builder_namespace: Option<String>,
    /// It is no flag. One machine serves every namespace, and has no objects for them.
    #[arg(skip)]
    pub(super) is_local: bool,
}

impl TenancyOptions {
    pub(crate) fn local() -> Self {
        Self { is_local: true, ..Self::default() }
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.mode == Mode::Static || self.namespaces.is_empty(),
            "--namespaces needs --tenancy static"
        );
        Ok(())
    }

    /// The namespaces whose objects the daemon may read, if it may not read all.
    pub(crate) fn listed_namespaces(&self) -> Option<Arc<[String]>> {
        self.listed_with(None)
    }

    /// The same, with those that only have pods.
    pub(crate) fn listed_pod_namespaces(&self) -> Option<Arc<[String]>> {
        self.listed_with(self.function_namespace.iter().chain(&self.builder_namespace))
    }

    fn listed_with<'a>(&'a self, more: impl IntoIterator<Item = &'a String>) -> Option<Arc<[String]>> {
        let distinct: BTreeSet<_> = self.namespaces.iter().chain(more).cloned().collect();
        (self.mode == Mode::Static).then(|| distinct.into_iter().collect())
    }

    pub(super) fn watches_namespaces(&self) -> bool {
        !self.is_local && self.mode != Mode::Static
    }

    pub(super) fn tenancy(&self, tenants: &[Arc<FissionTenant>], namespaces: &NamespaceLabels) -> Tenancy {
        let mut tenancy = Tenancy::of(tenants.iter().map(|tenant| &**tenant));
        let with_tenant = tenants.iter().map(|tenant| tenant.spec.namespace.clone()).collect();
        tenancy.served = self.served(with_tenant, namespaces);
        tenancy.place_pods_by_default(
            "default",
            self.function_namespace.as_deref(),
            self.builder_namespace.as_deref(),
        );
        tenancy
    }

    fn served(&self, with_tenant: BTreeSet<String>, namespaces: &NamespaceLabels) -> ServedNamespaces {
        match self.mode {
            _ if self.is_local => ServedNamespaces::default(),
            Mode::Static => ServedNamespaces::Only(self.namespaces.iter().cloned().collect()),
            Mode::Dynamic => ServedNamespaces::Only(with_tenant),
            Mode::Cluster => {
                let disabled = namespaces.iter().filter(|(_, enabled)| **enabled == Some(false));
                let excluded = disabled.map(|(name, _)| name.as_str()).chain(SYSTEM_NAMESPACES);
                ServedNamespaces::AllBut(
                    excluded.filter(|name| !with_tenant.contains(*name)).map(Into::into).collect(),
                )
            }
        }
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    if is_dns_label(text) { Ok(text.to_owned()) } else { Err("it is not a namespace's name") }
}
