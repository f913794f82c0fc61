//! The rules of a function's `env` and `envFrom`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::check::Check;
use crate::{ExecutorType, FunctionSpec};

const PLATFORM_PREFIXES: [&str; 2] = ["FISSION_", "FISSILE_"];
const PLATFORM_NAMES: [&str; 5] =
    ["RESOURCE_VERSION_COUNT", "RUNTIME_HOST", "RUNTIME_PORT", "RUNTIME_SOCKET", "USERFUNCVOL"];
/// The loader or an interpreter reads these as its process starts, and never again.
const START_UP_NAMES: [&str; 10] = [
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "NODE_OPTIONS",
    "NODE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "GOMAXPROCS",
    "GOMEMLIMIT",
    "GOGC",
];

/// Why a poolmgr function can't have a variable of this name, if it can't. Its process has started before
/// it is given its variables.
pub fn pooled_variable_fault(name: &str) -> Option<&'static str> {
    if PLATFORM_NAMES.contains(&name) || PLATFORM_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        Some("is reserved for the platform")
    } else if START_UP_NAMES.contains(&name) {
        Some("is read only as a process starts; set it on the environment, or use the newdeploy executor")
    } else {
        name_fault(name)
    }
}

fn name_fault(name: &str) -> Option<&'static str> {
    let is_valid = !name.is_empty() && name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=');
    (!is_valid).then_some("must be printable ASCII without '=', and not empty")
}

pub(super) fn of_function(check: &mut Check<'_>, spec: &FunctionSpec) {
    let is_pooled = spec.executor() == ExecutorType::Poolmgr;
    let mut names = BTreeSet::new();
    for (index, variable) in spec.env.iter().enumerate() {
        let field = |key| format!("spec.env[{index}].{key}");
        let name = text(&variable["name"]);
        if let Some(fault) = if is_pooled { pooled_variable_fault(name) } else { name_fault(name) } {
            check.fail(&field("name"), format!("{name:?} {fault}"));
        }
        check.that(names.insert(name), &field("name"), &format!("{name:?} is set twice"));

        let value = &variable["value"];
        check.that(
            value.is_null() || value.is_string(),
            &field("value"),
            "must be a string; put it in quotes",
        );
        if !variable["valueFrom"].is_null() {
            check.that(text(value).is_empty(), &field("valueFrom"), "can't be set together with value");
            value_from(check, &field("valueFrom"), &variable["valueFrom"], is_pooled);
        }
    }

    for (index, source) in spec.env_from.iter().enumerate() {
        let field = format!("spec.envFrom[{index}]");
        match only_one_of(source, &["secretRef", "configMapRef"]) {
            Some(key) => check.required(&format!("{field}.{key}.name"), text(&source[key]["name"])),
            None => check.fail(&field, "must have exactly one of secretRef and configMapRef"),
        }
    }
}

fn value_from(check: &mut Check<'_>, field: &str, source: &Value, is_pooled: bool) {
    let describes_pod = !source["fieldRef"].is_null() || !source["resourceFieldRef"].is_null();
    if describes_pod {
        check.that(!is_pooled, field, "can't describe the pod under poolmgr; set it on the environment");
        return;
    }
    let Some(key) = only_one_of(source, &["secretKeyRef", "configMapKeyRef"]) else {
        return check.fail(field, "must have exactly one of secretKeyRef and configMapKeyRef");
    };
    check.required(&format!("{field}.{key}.name"), text(&source[key]["name"]));
    check.required(&format!("{field}.{key}.key"), text(&source[key]["key"]));
}

/// The one of `keys` that the object has, unless it has several or none.
fn only_one_of<'a>(object: &Value, keys: &[&'a str]) -> Option<&'a str> {
    let present: Vec<_> = keys.iter().filter(|key| !object[**key].is_null()).collect();
    match present[..] {
        [key] => Some(key),
        _ => None,
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
