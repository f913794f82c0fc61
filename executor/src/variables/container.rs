//! A container's spec, and the variables that its `env` and `envFrom` come to.

use std::collections::BTreeMap;

use fissile_resources::{Environment, Function, Resource};
use serde_json::{Value, json};

use super::expansion;
use super::fields::{self, LocalPod};
use super::resolved::Variables;
use super::source::Source;
use crate::pods::merge;
use crate::{Fault, Files, Reason};

/// A container as a pod would have it, with all that is merged into it.
pub(crate) struct Container<'a> {
    spec: Value,
    environment: &'a Environment,
    function: Option<&'a Function>,
}

impl<'a> Container<'a> {
    /// The runtime's container. `function` is given if the instance is that function's own.
    pub(crate) fn runtime(environment: &'a Environment, function: Option<&'a Function>) -> Self {
        let runtime = &environment.spec.runtime;
        let mut spec = json!({"env": []});
        merge(&mut spec, &json!({"resources": environment.spec.resources}));
        merge(&mut spec, &runtime.container);
        merge_named(&mut spec, &runtime.podspec, &[environment.name()]);
        if let Some(function) = function {
            let own = &function.spec;
            merge_named(&mut spec, &own.podspec, &[environment.name(), function.name()]);
            merge(&mut spec, &json!({"resources": own.resources, "env": own.env, "envFrom": own.env_from}));
        }
        Self { spec, environment, function }
    }

    /// A pooled host's container, with the variables of the function that it is given. The function's
    /// podspec and resources don't apply there.
    pub(crate) fn pooled(environment: &'a Environment, function: &Function) -> Self {
        let mut container = Self::runtime(environment, None);
        merge(&mut container.spec, &json!({"env": function.spec.env, "envFrom": function.spec.env_from}));
        container
    }

    pub(crate) fn builder(environment: &'a Environment) -> Self {
        let builder = &environment.spec.builder;
        let mut spec = json!({"env": []});
        merge(&mut spec, &builder.container);
        merge_named(&mut spec, &builder.podspec, &["builder"]);
        Self { spec, environment, function: None }
    }

    /// Drops the variables that describe one pod, for a function that runs in a sandbox.
    pub(crate) fn without_pod_fields(mut self) -> Self {
        if let Some(variables) = self.spec.get_mut("env").and_then(Value::as_array_mut) {
            variables.retain(|variable| !fields::describes_pod(&variable["valueFrom"]));
        }
        self
    }

    /// The secrets and configmaps that its variables come from.
    pub(crate) fn references(&self) -> Vec<(Source, &str)> {
        let mut references = Vec::new();
        for source in Source::ALL {
            let whole = items(&self.spec["envFrom"]).map(|item| &item[source.env_from_field()]);
            let keys =
                items(&self.spec["env"]).map(|variable| &variable["valueFrom"][source.value_from_field()]);
            let names = whole.chain(keys).filter_map(|reference| reference["name"].as_str());
            references.extend(names.map(|name| (source, name)));
        }
        references
    }

    /// `envFrom` comes first and `env` second, each in its order, and a later value replaces an earlier one.
    pub(crate) fn variables<'d>(
        &self,
        find: impl Fn(Source, &str) -> Option<&'d Files>,
    ) -> Result<Variables, Fault> {
        let mut variables = BTreeMap::new();
        for item in items(&self.spec["envFrom"]) {
            for source in Source::ALL {
                let entries = look_up(source, &item[source.env_from_field()], &find)?;
                for (key, value) in entries.into_iter().flatten() {
                    let name = format!("{}{key}", text(&item["prefix"]));
                    let value = as_text(&name, value)?;
                    variables.insert(name, value);
                }
            }
        }
        for variable in items(&self.spec["env"]) {
            let name = text(&variable["name"]);
            let literal = text(&variable["value"]);
            let value = if literal.is_empty() {
                self.value_from(name, &variable["valueFrom"], &find)?
            } else {
                Some(expansion::expand(name, &as_text(name, literal.as_bytes())?, &variables)?)
            };
            if let Some(value) = value {
                variables.insert(name.to_owned(), value);
            }
        }
        // No process can be given a variable without a name.
        variables.remove("");
        Ok(Variables(variables))
    }

    /// Gives nothing if an optional reference leads nowhere.
    fn value_from<'d>(
        &self,
        variable: &str,
        value_from: &Value,
        find: &impl Fn(Source, &str) -> Option<&'d Files>,
    ) -> Result<Option<String>, Fault> {
        let Some(source) =
            Source::ALL.into_iter().find(|source| value_from[source.value_from_field()].is_object())
        else {
            let problem =
                |problem| Fault::new(Reason::InvalidSpec, format!("variable {variable:?}: {problem}"));
            let pod = LocalPod {
                environment: self.environment,
                function: self.function,
                resources: &self.spec["resources"],
            };
            return pod.value(value_from).map(Some).map_err(problem);
        };
        let reference = &value_from[source.value_from_field()];
        let key = text(&reference["key"]);
        match look_up(source, reference, find)?.and_then(|entries| entries.get(key)) {
            Some(value) => as_text(variable, value).map(Some),
            None if reference["optional"] == true => Ok(None),
            None => Err(source.lacks_key(text(&reference["name"]), key)),
        }
    }
}

/// Merges in the podspec's containers that have one of these names, or none.
fn merge_named(container: &mut Value, podspec: &Value, names: &[&str]) {
    for overlay in items(&podspec["containers"]) {
        let name = text(&overlay["name"]);
        if name.is_empty() || names.contains(&name) {
            merge(container, overlay);
        }
    }
}

/// Gives nothing if there is no reference, or an optional one to an object that doesn't exist.
fn look_up<'d>(
    source: Source,
    reference: &Value,
    find: &impl Fn(Source, &str) -> Option<&'d Files>,
) -> Result<Option<&'d Files>, Fault> {
    if !reference.is_object() {
        return Ok(None);
    }
    let name = text(&reference["name"]);
    match find(source, name) {
        None if reference["optional"] != true => Err(source.not_found(name)),
        entries => Ok(entries),
    }
}

fn as_text(variable: &str, value: &[u8]) -> Result<String, Fault> {
    let value = std::str::from_utf8(value).ok().filter(|value| !value.contains('\0'));
    value.map(str::to_owned).ok_or_else(|| {
        Fault::new(Reason::InvalidSpec, format!("variable {variable:?} would hold bytes that are not text"))
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
