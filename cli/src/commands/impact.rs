//! `fissile environment impact`: which functions and aliases a change to an environment reaches.

use std::collections::HashMap;

use anyhow::Result;
use fissile_control::versions::alias_targets;
use fissile_resources::{Environment, Error, Function, FunctionAlias, FunctionVersion, Resource};
use serde::Serialize;

use crate::{arguments::flags::GetFlags, objects, output, platform::Platform};

const COLUMNS: [&str; 6] = ["FUNCTION", "ALIAS", "TARGET-VERSION", "ENV-OBSERVED-GEN", "LIVE-GEN", "DRIFT"];
/// The drift of a version that runs in another environment than its function now does.
const OTHER_ENVIRONMENT: &str = "OtherEnv";

/// One target of an alias, or a function that has no alias.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Impact {
    function: String,
    alias: String,
    target_version: String,
    env_observed_generation: Option<i64>,
    live_generation: i64,
    drift: &'static str,
}

impl Impact {
    fn cells(&self) -> Vec<String> {
        vec![
            self.function.clone(),
            self.alias.clone(),
            self.target_version.clone(),
            self.env_observed_generation.map(|generation| generation.to_string()).unwrap_or_default(),
            self.live_generation.to_string(),
            self.drift.to_owned(),
        ]
    }
}

pub(super) async fn print(platform: &Platform, flags: &GetFlags) -> Result<()> {
    let environment = objects::read(platform, &flags.name).await?;
    let impacts = find(platform, &environment).await?;
    let print_table = || output::print_table(&COLUMNS, impacts.iter().map(Impact::cells));
    flags.output.format.print(serde_json::to_value(&impacts)?, print_table)
}

/// The aliases that have a version in this environment, each as `function:alias`.
pub(super) async fn aliases_in(platform: &Platform, environment: &Environment) -> Result<Vec<String>> {
    let mut impacts = find(platform, environment).await?;
    impacts.retain(|impact| impact.env_observed_generation.is_some() && impact.drift != OTHER_ENVIRONMENT);
    let mut names: Vec<_> =
        impacts.iter().map(|impact| format!("{}:{}", impact.function, impact.alias)).collect();
    names.dedup();
    Ok(names)
}

async fn find(platform: &Platform, environment: &Environment) -> Result<Vec<Impact>> {
    let functions: Vec<Function> = platform.store.list(&platform.namespace_query()).await?;
    let versions: Vec<FunctionVersion> = list_if_allowed(platform).await?;
    let versions: HashMap<_, _> = versions.iter().map(|version| (version.name(), version)).collect();
    let mut aliases_by_function: HashMap<String, Vec<FunctionAlias>> = HashMap::new();
    for alias in list_if_allowed::<FunctionAlias>(platform).await? {
        aliases_by_function.entry(alias.spec.function_name.clone()).or_default().push(alias);
    }

    let mut impacts = Vec::new();
    for function in &functions {
        let function_uses_it = function.spec.environment.name == environment.name();
        let of_function = || Impact {
            function: function.name().into(),
            live_generation: environment.generation(),
            ..Impact::default()
        };
        let count_before = impacts.len();

        for alias in aliases_by_function.get(function.name()).into_iter().flatten() {
            for version in alias_targets(alias).into_iter().filter_map(|name| versions.get(name)) {
                let drift = drift(version, environment);
                if function_uses_it || drift != OTHER_ENVIRONMENT {
                    impacts.push(Impact {
                        alias: alias.alias_name().into(),
                        target_version: version.name().into(),
                        env_observed_generation: Some(version.spec.env_observed_generation),
                        drift,
                        ..of_function()
                    });
                }
            }
        }
        if function_uses_it && impacts.len() == count_before {
            impacts.push(of_function());
        }
    }
    Ok(impacts)
}

fn drift(version: &FunctionVersion, environment: &Environment) -> &'static str {
    if version.spec.snapshot.environment.name != environment.name() {
        OTHER_ENVIRONMENT
    } else if version.spec.env_observed_generation == environment.generation() {
        "False"
    } else {
        "True"
    }
}

/// A cluster may lack the kind's CRD, and a user's role may have been written before the kind existed.
async fn list_if_allowed<T: Resource>(platform: &Platform) -> Result<Vec<T>> {
    match platform.store.list_if_served(&platform.namespace_query()).await {
        Err(error @ Error::Refused { status: 403, .. }) => {
            warn!("leaving out {}: {error}", T::KIND.plural);
            Ok(Vec::new())
        }
        listed => Ok(listed?.into_iter().flatten().collect()),
    }
}
