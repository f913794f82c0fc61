//! The flags that set a function's own variables, and the names by which those are shown.

use std::collections::BTreeSet;

use clap::Args;
use fissile_resources::{FunctionSpec, Kind};
use serde_json::{Value, json};

use crate::{arguments::values, json, objects, platform::Platform};

const REFERENCE_SYNTAX: &str = "NAME[/KEY[:VARIABLE]]";

#[derive(Args)]
#[command(next_help_heading = "Variables")]
pub(crate) struct VariableFlags {
    /// A variable. In an update, these three flags replace all earlier variables, and -e '' removes them
    #[arg(short = 'e', long = "env-var", value_name = "KEY=VALUE", value_parser = literal)]
    literals: Vec<Literal>,
    /// Variables from all the keys of a secret, or from one key
    #[arg(long, value_name = REFERENCE_SYNTAX, value_parser = reference, value_delimiter = ',')]
    env_from_secret: Vec<Reference>,
    /// Variables from all the keys of a configmap, or from one key
    #[arg(long, value_name = REFERENCE_SYNTAX, value_parser = reference, value_delimiter = ',')]
    env_from_configmap: Vec<Reference>,
}

/// `None` for the empty text, which sets nothing.
#[derive(Clone)]
struct Literal(Option<(String, String)>);

#[derive(Clone)]
enum Reference {
    /// The empty text.
    Nothing,
    AllKeys {
        object: String,
    },
    OneKey {
        object: String,
        key: String,
        variable: String,
    },
}

fn literal(text: &str) -> Result<Literal, String> {
    if text.is_empty() { Ok(Literal(None)) } else { Ok(Literal(Some(values::pair(text)?))) }
}

fn reference(text: &str) -> Result<Reference, String> {
    let malformed = || "expected NAME, NAME/KEY or NAME/KEY:VARIABLE".to_owned();
    let Some((object, rest)) = text.split_once('/') else {
        return match text {
            "" => Ok(Reference::Nothing),
            _ if text.contains([':', '=']) => Err(malformed()),
            _ => Ok(Reference::AllKeys { object: text.into() }),
        };
    };
    let (key, variable) = rest.split_once(':').unwrap_or((rest, rest));
    if [object, key, variable].contains(&"") || key.contains(['/', '=']) {
        return Err(malformed());
    }
    Ok(Reference::OneKey { object: object.into(), key: key.into(), variable: variable.into() })
}

impl VariableFlags {
    /// If any of the flags is given, they replace both `env` and `envFrom`.
    pub(super) fn apply(&self, spec: &mut FunctionSpec) {
        if self.literals.is_empty() && self.env_from_secret.is_empty() && self.env_from_configmap.is_empty() {
            return;
        }
        spec.env.clear();
        spec.env_from.clear();

        for (name, value) in self.literals.iter().filter_map(|Literal(pair)| pair.as_ref()) {
            // Kubernetes expands `$(NAME)` in a value, and reads `$$` as `$`.
            spec.env.push(json!({"name": name, "value": value.replace('$', "$$")}));
        }
        // Of two sources that have the same key, the later wins.
        add_references(spec, &self.env_from_configmap, "configMapRef", "configMapKeyRef");
        add_references(spec, &self.env_from_secret, "secretRef", "secretKeyRef");
    }

    pub(super) async fn warn_of_missing_sources(&self, platform: &Platform) {
        for (kind, references) in
            [(Kind::SECRET, &self.env_from_secret), (Kind::CONFIG_MAP, &self.env_from_configmap)]
        {
            let names: BTreeSet<_> = references.iter().filter_map(Reference::object).collect();
            for name in names {
                objects::warn_if_missing(platform, kind, name).await;
            }
        }
    }
}

impl Reference {
    fn object(&self) -> Option<&str> {
        match self {
            Self::Nothing => None,
            Self::AllKeys { object } | Self::OneKey { object, .. } => Some(object),
        }
    }
}

fn add_references(
    spec: &mut FunctionSpec,
    references: &[Reference],
    all_keys_field: &str,
    one_key_field: &str,
) {
    for reference in references {
        match reference {
            Reference::Nothing => {}
            Reference::AllKeys { object } => spec.env_from.push(json!({all_keys_field: {"name": object}})),
            Reference::OneKey { object, key, variable } => {
                let source = json!({one_key_field: {"name": object, "key": key}});
                spec.env.push(json!({"name": variable, "valueFrom": source}));
            }
        }
    }
}

/// The name of each variable, and then `secret/NAME` or `configmap/NAME` for each source of many.
pub(super) fn names(spec: &FunctionSpec) -> Vec<String> {
    let variables = spec.env.iter().map(|variable| json::text(&variable["name"]));
    variables.chain(spec.env_from.iter().map(source_name)).collect()
}

fn source_name(source: &Value) -> String {
    match source["secretRef"]["name"].as_str() {
        Some(secret) => format!("secret/{secret}"),
        None => format!("configmap/{}", json::text(&source["configMapRef"]["name"])),
    }
}

/// Someone who adds one variable may not expect to lose the others.
pub(crate) fn warn_of_dropped(before: &FunctionSpec, after: &FunctionSpec) {
    let kept: BTreeSet<_> = names(after).into_iter().collect();
    let mut dropped = names(before);
    dropped.retain(|name| !kept.contains(name));
    if !dropped.is_empty() {
        warn!(
            "the flags replace all of the function's variables, so it no longer has {}",
            dropped.join(", ")
        );
    }
}
