//! What a deploy makes of a function and its package, on a platform or in the specs.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use fissile_resources::{Archive, ExecutorType, Function, FunctionSpec, Package, Reference, Resource};
use serde_json::{Value, json};

use super::{flags::ProjectFlags, record::Record};
use crate::{
    commands::function::{self, DEFAULT_CONCURRENCY},
    objects,
    project::{self, Hints, ProjectFiles, Recipe},
    specs::live,
};

pub(super) const TAKEOVER_ADVICE: &str = "choose another name with --name, or replace it with --force";

pub(super) struct Plan<'a> {
    pub(super) flags: &'a ProjectFlags,
    pub(super) recipe: Recipe,
    /// `None` if the function is new to this project.
    pub(super) earlier: Option<Record>,
    /// Says which flags come from an earlier deploy, if any do.
    pub(super) reminder: Option<String>,
    hints: Hints,
    /// The project's place, if that is recorded.
    path: Option<PathBuf>,
}

/// The environment that a function gets.
pub(super) struct EnvironmentName {
    pub(super) name: String,
    /// Whether a later deploy may choose another, because the user didn't choose this one.
    pub(super) is_assumed: bool,
}

impl<'a> Plan<'a> {
    /// Recognizes the project. Fails if `existing` is some other project's function.
    pub(super) fn new(
        flags: &'a ProjectFlags,
        files: &ProjectFiles,
        existing: Option<&Function>,
        records_path: bool,
    ) -> Result<Self> {
        let path = records_path.then(|| files.path().to_owned()).filter(|path| path.to_str().is_some());
        let mut earlier = existing.and_then(Record::of);
        if let Some(function) = existing {
            check_origin(flags, function, earlier.as_ref(), path.as_ref())?;
        }
        earlier.take_if(|record| is_from_elsewhere(record, path.as_ref()));

        // The hints of another kind of project would hide that it is one, so this asks without them first.
        let own_hints = flags.hints(Hints::default());
        let own_recipe = project::recognize(files, &own_hints);
        if let (Some(function), Some(record), Ok(recipe)) = (existing, &earlier, &own_recipe)
            && record.language != recipe.language
            && record.hints.language.is_none()
            && record.hints.command.is_none()
        {
            let Record { language, .. } = record;
            ensure!(
                flags.force,
                "function '{}' came from a project in {language}, and this one is in {}; {TAKEOVER_ADVICE}",
                function.name(),
                recipe.language
            );
            earlier = None;
        }

        let hints = earlier.as_ref().map_or(own_hints.clone(), |record| flags.hints(record.hints.clone()));
        let reminder = reminder(&hints, &own_hints);
        let recipe = if hints == own_hints { own_recipe } else { project::recognize(files, &hints) };
        let recipe = match &reminder {
            Some(reminder) => recipe.context(reminder.clone())?,
            None => recipe?,
        };
        if let (Some(function), Some(record)) = (existing, &earlier) {
            ensure!(
                flags.force || record.language == recipe.language,
                "function '{}' came from a project in {}; {TAKEOVER_ADVICE}",
                function.name(),
                record.language
            );
        }
        Ok(Self { flags, recipe, earlier, reminder, hints, path })
    }

    /// A function with Fission's defaults, which has yet to be [edited](Self::edit_function).
    pub(super) fn new_function(namespace: Option<String>, name: &str) -> Function {
        let mut function = Function::named("", name);
        function.metadata.namespace = namespace;
        function::set_pooled_defaults(&mut function.spec);
        function
    }

    pub(super) fn edit_function(
        &self,
        function: &mut Function,
        environment: &EnvironmentName,
        package: &str,
    ) -> Result<()> {
        let Self { flags, recipe, earlier, .. } = self;
        let namespace = objects::namespace_of(function);
        let spec = &mut function.spec;
        if spec.environment.name != environment.name {
            spec.environment = Reference::new(&namespace, &environment.name);
        }
        let package_ref = &mut spec.package.package_ref;
        if package_ref.name != package {
            package_ref.namespace = namespace;
            package_ref.name = package.to_owned();
            package_ref.resource_version.clear();
        }

        let entrypoint = &mut spec.package.function_name;
        if flags.sets_entrypoint() || earlier.as_ref().is_none_or(|it| it.entrypoint == *entrypoint) {
            entrypoint.clone_from(&recipe.entrypoint);
        }
        if earlier.as_ref().is_none_or(|it| it.requests_per_pod == spec.requests_per_pod) {
            spec.requests_per_pod = recipe.requests_per_pod;
        }
        self.edit_concurrency(spec);
        self.remove_outdated_variables(spec);
        flags.settings.apply(function)?;
        // This comes after the flags, since those replace all variables.
        self.add_variables(&mut function.spec);

        let record = Record {
            language: recipe.language,
            path: self.path.clone(),
            environment: if environment.is_assumed { environment.name.clone() } else { String::new() },
            entrypoint: recipe.entrypoint.clone(),
            build_command: recipe.build_command.clone(),
            requests_per_pod: recipe.requests_per_pod,
            concurrency: recipe.max_instances,
            variables: recipe.variables.clone(),
            hints: self.hints.clone(),
        };
        record.write_to(function)
    }

    fn edit_concurrency(&self, spec: &mut FunctionSpec) {
        let is_assumed = match &self.earlier {
            Some(record) => record.concurrency.unwrap_or(DEFAULT_CONCURRENCY) == spec.concurrency,
            None => self.recipe.max_instances.is_some(),
        };
        if is_assumed {
            spec.concurrency = self.recipe.max_instances.unwrap_or(DEFAULT_CONCURRENCY);
        }
    }

    /// Removes what the start command set at the last deploy, and no longer does.
    fn remove_outdated_variables(&self, spec: &mut FunctionSpec) {
        for (name, value) in self.earlier.iter().flat_map(|record| &record.variables) {
            if self.recipe.variables.get(name) != Some(value) {
                spec.env.retain(|present| *present != variable(name, value));
            }
        }
    }

    /// Adds the start command's variables. One that the user has set stays as it is.
    fn add_variables(&self, spec: &mut FunctionSpec) {
        for (name, value) in &self.recipe.variables {
            if !spec.env.iter().any(|present| present["name"] == *name) {
                spec.env.push(variable(name, value));
            }
        }
    }

    pub(super) fn edit_package(&self, package: &mut Package, environment: &str, code: &Archive) {
        let namespace = objects::namespace_of(package);
        let spec = &mut package.spec;
        if spec.environment.name != environment {
            spec.environment = Reference::new(&namespace, environment);
        }
        let is_assumed = self.earlier.as_ref().is_none_or(|it| it.build_command == spec.build_command);
        if is_assumed || self.flags.build_command.is_some() {
            spec.build_command.clone_from(&self.recipe.build_command);
        }

        if self.recipe.builder.is_some() || !spec.build_command.is_empty() {
            spec.source = code.clone();
        } else {
            spec.deployment = code.clone();
            spec.source = Archive::default();
        }
    }
}

/// An entry of a function's `env`. A recipe's values have no `$`, so they need no escapes.
pub(super) fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

/// `own_hints` are those of this deploy's flags alone.
fn reminder(hints: &Hints, own_hints: &Hints) -> Option<String> {
    let mut sentences = Vec::new();
    for (flag, value, own_value) in [
        ("--entrypoint", &hints.entrypoint, &own_hints.entrypoint),
        ("--command", &hints.command, &own_hints.command),
        ("--buildcmd", &hints.build_command, &own_hints.build_command),
    ] {
        if let (Some(value), None) = (value, own_value) {
            sentences.push(format!(
                "{flag} {value:?} is remembered from an earlier deploy, and {flag} '' takes it back"
            ));
        }
    }
    (!sentences.is_empty()).then(|| sentences.join("; "))
}

fn check_origin(
    flags: &ProjectFlags,
    function: &Function,
    record: Option<&Record>,
    path: Option<&PathBuf>,
) -> Result<()> {
    let name = function.name();
    ensure!(
        function.spec.executor() != ExecutorType::Container,
        "function '{name}' runs a container; choose another name with --name"
    );
    if flags.force {
        return Ok(());
    }
    if function.annotation(live::UID_ANNOTATION).is_some() {
        bail!("function '{name}' comes from specs, so `fissile spec apply` deploys it; {TAKEOVER_ADVICE}");
    }
    match record {
        None => bail!("function '{name}' exists, and `fissile deploy` didn't make it; {TAKEOVER_ADVICE}"),
        Some(record @ Record { path: Some(other), .. }) if is_from_elsewhere(record, path) => {
            bail!("function '{name}' came from {}; {TAKEOVER_ADVICE}", other.display())
        }
        Some(_) => Ok(()),
    }
}

/// A project that has been moved is no longer in its recorded place.
fn is_from_elsewhere(record: &Record, path: Option<&PathBuf>) -> bool {
    record.path.as_ref().is_some_and(|recorded| Some(recorded) != path && recorded.exists())
}
