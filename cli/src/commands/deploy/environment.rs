//! Finds or makes the environment for a project. One that other functions use is never changed.

use anyhow::{Result, ensure};
use fissile_environments::Runtime;
use fissile_resources::{Environment, Function, Resource};

use super::{
    images::{self, Images},
    plan::{EnvironmentName, Plan},
};
use crate::{commands::package::operations as package, json, objects, platform::Platform, specs::live};

pub(super) struct ChosenEnvironment {
    pub(super) name: EnvironmentName,
    write: Option<Write>,
}

enum Write {
    Create(Environment),
    Replace(Environment),
}

impl ChosenEnvironment {
    fn existing(name: &str, is_assumed: bool) -> Self {
        Self { name: EnvironmentName { name: name.to_owned(), is_assumed }, write: None }
    }

    /// Returns whether there was anything to write.
    pub(super) async fn write(&self, platform: &Platform) -> Result<bool> {
        let (verb, written) = match &self.write {
            None => return Ok(false),
            Some(Write::Create(environment)) => ("Created", create(platform, environment).await?),
            Some(Write::Replace(environment)) => ("Updated", platform.store.replace(environment).await?),
        };
        note!("{verb} environment '{}', with the image {}", written.name(), written.spec.runtime.image);
        Ok(true)
    }
}

async fn create(platform: &Platform, environment: &Environment) -> Result<Environment> {
    objects::validate(environment)?;
    match platform.store.create(environment).await {
        // Another project that is deployed at the same time may have made the same one.
        Err(error @ fissile_resources::Error::AlreadyExists { .. }) => {
            let other: Environment = objects::read(platform, environment.name()).await?;
            ensure!(has_same_images(&other, environment), error);
            Ok(other)
        }
        created => Ok(created?),
    }
}

fn has_same_images(one: &Environment, other: &Environment) -> bool {
    one.spec.runtime.image == other.spec.runtime.image && one.spec.builder.image == other.spec.builder.image
}

/// Writes nothing yet. `function` is the project's, if it exists.
pub(super) async fn choose(
    platform: &Platform,
    plan: &Plan<'_>,
    name: &str,
    function: Option<&Function>,
) -> Result<ChosenEnvironment> {
    let environments: Vec<Environment> = platform.store.list(&platform.namespace_query()).await?;
    let find = |name: &str| environments.iter().find(|environment| environment.name() == name);

    if let Some(named) = &plan.flags.environment {
        return match find(named) {
            Some(environment) => use_users_choice(platform, plan, name, environment).await,
            None => new(platform, plan, named, false).await,
        };
    }

    if let (Some(function), Some(record), false) = (function, &plan.earlier, plan.flags.sets_images())
        && let Some(present) = find(&function.spec.environment.name)
    {
        if record.environment != present.name() {
            return use_users_choice(platform, plan, name, present).await;
        }
        if has_needed_runtime(plan, present) {
            return Ok(ChosenEnvironment::existing(present.name(), true));
        }
    }

    let is_assumed = !plan.flags.sets_images();
    let mut suitable: Vec<_> = environments.iter().filter(|it| is_suitable(platform, plan, it)).collect();
    // Of several, the function stays in the one that it has.
    suitable.sort_by_key(|it| function.is_none_or(|function| function.spec.environment.name != it.name()));
    if let Some(environment) = suitable.first() {
        return Ok(ChosenEnvironment::existing(environment.name(), is_assumed));
    }

    let recipe = &plan.recipe;
    let stem = match recipe.builder.filter(|builder| !recipe.runtime.name().starts_with(builder.name())) {
        Some(builder) => format!("{}-{}-apps", builder.name(), recipe.runtime.name()),
        None => format!("{}-apps", recipe.runtime.name()),
    };
    let mut free_name = stem.clone();
    let mut number = 1;
    while find(&free_name).is_some() {
        number += 1;
        free_name = format!("{stem}-{number}");
    }
    new(platform, plan, &free_name, is_assumed).await
}

async fn new(
    platform: &Platform,
    plan: &Plan<'_>,
    name: &str,
    is_assumed: bool,
) -> Result<ChosenEnvironment> {
    let images = Images::choose(plan, (!platform.is_local()).then_some(platform)).await?;
    let environment = images.new_environment(Some(platform.namespace.clone()), name);
    let write = Some(Write::Create(environment));
    Ok(ChosenEnvironment { write, ..ChosenEnvironment::existing(name, is_assumed) })
}

/// The environment gets the images of the flags, if no other function would notice.
async fn use_users_choice(
    platform: &Platform,
    plan: &Plan<'_>,
    function_name: &str,
    stored: &Environment,
) -> Result<ChosenEnvironment> {
    let name = stored.name();
    let mut wanted = stored.clone();
    if let Some(image) = &plan.flags.image {
        wanted.spec.runtime.image.clone_from(image);
    }
    if let Some(image) = &plan.flags.builder {
        images::set_builder(&mut wanted, image);
    }

    let recipe = &plan.recipe;
    if let Some(runtime) = Runtime::for_image(&wanted.spec.runtime.image) {
        ensure!(
            runtime == recipe.runtime || (runtime.is_python() && recipe.runtime.is_python()),
            "environment '{name}' has the {runtime} runtime, and this is {}; choose another with --env",
            recipe.description
        );
    }
    ensure!(
        recipe.builder.is_none() || wanted.spec.has_builder(),
        "the project needs a build, and environment '{name}' has no builder; give --env with --builder, \
         or choose another environment"
    );

    let mut chosen = ChosenEnvironment::existing(name, false);
    if !has_same_images(stored, &wanted) {
        let mut users = package::list_functions(platform).await?;
        users.retain(|user| user.spec.environment.name == name && user.name() != function_name);
        let users: Vec<_> = users.iter().map(Function::name).collect();
        ensure!(
            users.is_empty(),
            "environment '{name}' has other images, and {} would get the new ones too; give --env a new name, \
             or change it with `fissile env update`",
            users.join(", ")
        );
        objects::validate(&wanted)?;
        chosen.write = Some(Write::Replace(wanted));
    }
    Ok(chosen)
}

/// For an environment that an earlier deploy chose. An image of the user's own may hold anything.
fn has_needed_runtime(plan: &Plan, environment: &Environment) -> bool {
    let spec = &environment.spec;
    let can_build = plan.recipe.builder.is_none_or(|needed| {
        spec.has_builder() && Runtime::for_builder_image(&spec.builder.image).is_none_or(|it| it == needed)
    });
    can_build && Runtime::for_image(&spec.runtime.image).is_none_or(|runtime| runtime == plan.recipe.runtime)
}

/// Whether a project may move into an environment that was made for others.
fn is_suitable(platform: &Platform, plan: &Plan, environment: &Environment) -> bool {
    let Plan { flags, recipe, .. } = plan;
    let spec = &environment.spec;
    // On one machine, Fission's names select Fissile's runtimes too.
    let is_ours = |image: &str| platform.is_local() || images::is_fissiles(image);

    let runtime = &spec.runtime.image;
    let has_runtime = match &flags.image {
        Some(image) => image == runtime,
        None => is_ours(runtime) && Runtime::for_image(runtime) == Some(recipe.runtime),
    };
    let builder = &spec.builder.image;
    let has_builder = match (&flags.builder, recipe.builder) {
        (Some(image), _) => image == builder,
        (None, Some(needed)) => is_ours(builder) && Runtime::for_builder_image(builder) == Some(needed),
        (None, None) => true,
    };

    // Its variables may be another team's secrets, and `spec destroy` would delete it.
    let is_customized = !json::is_blank(&spec.runtime.container["env"])
        || !json::is_blank(&spec.runtime.container["envFrom"])
        || !json::is_blank(&spec.runtime.podspec)
        || !json::is_blank(&spec.resources)
        || !["", "build"].contains(&spec.builder.command.as_str())
        || environment.local_command().is_some()
        || environment.annotation(live::UID_ANNOTATION).is_some();
    let loads_folders = spec.version > 1 && !spec.keep_archive && !spec.is_infinite();
    has_runtime && has_builder && loads_folders && !is_customized
}
