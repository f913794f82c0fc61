//! Groups of flags that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Arg, Args};
use fissile_resources::ObjectMeta;
use serde_json::Value;

use super::values::{self, Pairs, merge_pairs};
use crate::{json, output::Format};

/// Adds `switch()` to what an `#[arg]` attribute may say.
pub(crate) trait Switch {
    /// Makes `--flag` mean true, while `--flag=false` turns a setting off in an update.
    fn switch(self) -> Self;
}

impl Switch for Arg {
    fn switch(self) -> Self {
        let parse = |word: &str| values::boolean(word).ok_or("expected true or false");
        self.value_parser(parse).num_args(0..=1).require_equals(true).default_missing_value("true")
    }
}

/// Overwrites a field if its flag was given.
pub(crate) fn set_if_given<T, F: Clone + Into<T>>(field: &mut T, flag: &Option<F>) {
    if let Some(value) = flag {
        *field = value.clone().into();
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalFlags {
    /// The namespace [default: FISSION_DEFAULT_NAMESPACE, else the kubeconfig's]
    #[arg(short, long, global = true)]
    #[arg(aliases = ["fnNamespace", "fns", "envNamespace", "envns", "pkgNamespace", "pkgns", "triggerNamespace", "triggerns"])]
    pub(crate) namespace: Option<String>,
    /// Use the local platform [default: if it is running, or FISSILE_HOME is set]
    #[arg(long, global = true, conflicts_with = "kube_context")]
    pub(crate) local: bool,
    /// Use the cluster of this kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) kube_context: Option<String>,
    /// 0 leaves only results and errors
    #[arg(short, long, global = true, value_name = "LEVEL", default_value_t = 1)]
    pub(crate) verbosity: u8,
}

#[derive(Args)]
pub(crate) struct OutputFlag {
    /// How to print
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct GetFlags {
    /// The object's name
    #[arg(long)]
    pub(crate) name: String,
    #[command(flatten)]
    pub(crate) output: OutputFlag,
}

#[derive(Args)]
pub(crate) struct ListFlags {
    /// List every namespace
    #[arg(short = 'A', long)]
    pub(crate) all_namespaces: bool,
    #[command(flatten)]
    pub(crate) output: OutputFlag,
}

#[derive(Args)]
pub(crate) struct LimitFlag {
    /// The most to list; 0 means all
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
}

impl LimitFlag {
    pub(crate) fn get(&self) -> usize {
        if self.limit == 0 { usize::MAX } else { self.limit }
    }
}

#[derive(Args)]
pub(crate) struct DeleteFlags {
    /// The object's name
    #[arg(long)]
    pub(crate) name: String,
    /// Succeed if there is no such object
    #[arg(long = "ignorenotfound")]
    pub(crate) ignore_not_found: bool,
}

#[derive(Args)]
pub(crate) struct WaitFlags {
    /// The object's name
    #[arg(long)]
    pub(crate) name: String,
    /// `condition=TYPE`, `condition=TYPE=False` or `delete`
    #[arg(long = "for", value_name = "WHAT", default_value = "condition=Ready")]
    pub(crate) goal: String,
    /// How long to wait
    #[arg(long, value_parser = values::duration, default_value = "60s")]
    pub(crate) timeout: Duration,
}

/// Where a create command sends its objects, if not to the platform.
#[derive(Args)]
pub(crate) struct Destination {
    /// Write a file in the spec directory instead of creating anything
    #[arg(long)]
    pub(crate) spec: bool,
    /// Print the YAML instead of creating anything
    #[arg(long)]
    pub(crate) dry: bool,
    /// The spec directory, for --spec
    #[arg(long = "specdir", value_name = "DIR", default_value = "specs")]
    pub(crate) directory: PathBuf,
}

impl Destination {
    /// Whether the command only writes YAML, and so needs no platform.
    pub(crate) fn is_offline(&self) -> bool {
        self.spec || self.dry
    }
}

#[derive(Args)]
pub(crate) struct MetadataFlags {
    /// Labels to set
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = values::pairs)]
    labels: Vec<Pairs>,
    /// An annotation to set
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = values::pairs)]
    annotations: Vec<Pairs>,
}

impl MetadataFlags {
    pub(crate) fn apply(&self, metadata: &mut ObjectMeta) {
        if !self.labels.is_empty() {
            metadata.labels.get_or_insert_default().extend(merge_pairs(&self.labels));
        }
        if !self.annotations.is_empty() {
            metadata.annotations.get_or_insert_default().extend(merge_pairs(&self.annotations));
        }
    }
}

/// CPU and memory, for Kubernetes's resource requirements.
#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub(crate) struct RequirementFlags {
    /// CPU to reserve, in thousandths of a core
    #[arg(long = "mincpu", value_name = "MILLICORES")]
    min_cpu: Option<u32>,
    /// CPU limit, in thousandths of a core
    #[arg(long = "maxcpu", value_name = "MILLICORES")]
    max_cpu: Option<u32>,
    /// Memory to reserve
    #[arg(long = "minmemory", value_name = "MIB")]
    min_memory: Option<u32>,
    /// Memory limit
    #[arg(long = "maxmemory", value_name = "MIB")]
    max_memory: Option<u32>,
}

impl RequirementFlags {
    pub(crate) fn check(&self) -> Result<()> {
        check_range("cpu", self.min_cpu, self.max_cpu)?;
        check_range("memory", self.min_memory, self.max_memory)
    }

    /// Edits resource requirements. 0 removes a figure.
    pub(crate) fn apply(&self, requirements: &mut Value) {
        for (section, resource, unit, amount) in [
            ("requests", "cpu", "m", self.min_cpu),
            ("limits", "cpu", "m", self.max_cpu),
            ("requests", "memory", "Mi", self.min_memory),
            ("limits", "memory", "Mi", self.max_memory),
        ] {
            let Some(amount) = amount else { continue };
            let section = json::fields_mut(requirements).entry(section).or_insert(Value::Null);
            let quantities = json::fields_mut(section);
            if amount == 0 {
                quantities.shift_remove(resource);
            } else {
                quantities.insert(resource.into(), format!("{amount}{unit}").into());
            }
        }
    }
}

fn check_range(resource: &str, min: Option<u32>, max: Option<u32>) -> Result<()> {
    // A limit of 0 removes the limit.
    if let (Some(min), Some(max @ 1..)) = (min, max) {
        ensure!(min <= max, "--min{resource} {min} is above --max{resource} {max}");
    }
    Ok(())
}
