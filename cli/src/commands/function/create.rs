//! `fissile function create`, which also makes the function's package and route.

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use fissile_resources::{
    Function, FunctionReference, HttpTrigger, Kind, Package, Reference, Resource, store::Deletion,
};

use super::{
    flags::{EnvironmentFunctionFlags, new_function, set_pooled_defaults},
    wait::WaitForLoadFlag,
};
use crate::{
    arguments::flags::Destination,
    commands::{code::CodeFlags, package::operations as package, resource, route::MatchFlags},
    objects::{self, route_conflicts::ConflictCheck},
    platform::{Context, Platform},
    specs::scaffold,
};

const EXAMPLES: &str = "\
Examples:
  fissile function create --name hello --env nodejs --code hello.js --url /hello
  fissile function create --name api --env python --src 'api/*' --entrypoint app.main --wait
  fissile function create --name api --env go --git https://example.com/app.git --git-path api
  fissile function create --name report --pkg shared --entrypoint report.main --secret db";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CreateFlags {
    /// The function's name
    #[arg(long)]
    name: String,
    #[command(flatten)]
    matching: MatchFlags,
    #[command(flatten)]
    wait_for_load: WaitForLoadFlag,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    settings: EnvironmentFunctionFlags,
    #[command(flatten)]
    code: CodeFlags,
}

/// What the command makes.
struct NewObjects {
    /// `None` if the function uses one that exists. It has no code yet.
    package: Option<Package>,
    function: Function,
    route: Option<HttpTrigger>,
}

/// An object that has been written, and that must be deleted if a later step fails.
struct CreatedObject {
    kind: Kind,
    name: String,
}

impl CreateFlags {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let package_name = match &self.settings.package {
            Some(name) => name.clone(),
            None => package::generated_name(&self.name),
        };
        let new_objects = self.new_objects(context, &package_name).await?;
        if self.destination.is_offline() {
            return self.print_or_save_specs(new_objects).await;
        }

        let platform = context.platform_for_writing().await?;
        if new_objects.package.is_none() {
            let existing: Package = objects::read(platform, &package_name).await?;
            package::check_usable_by_function(&existing)?;
        }
        self.create_all_or_none(platform, &new_objects).await?;

        if new_objects.package.is_some() {
            say!("Package '{package_name}' created");
        }
        say!("function '{}' created", self.name);
        if let Some(HttpTrigger { spec, .. }) = &new_objects.route {
            say!("route created: {} {} -> {}", spec.describe_methods(), spec.path(), self.name);
        }
        self.wait_for_load.after_create(platform, &new_objects.function).await
    }

    async fn new_objects(&self, context: &Context, package_name: &str) -> Result<NewObjects> {
        let needs_new_package = self.settings.package.is_none() || !self.code.is_empty();
        if needs_new_package {
            self.code.require_code()?;
        }
        let environment = match &self.settings.env {
            Some(environment) => environment.clone(),
            None if needs_new_package => {
                bail!("give the environment with --env; `fissile env list` shows them")
            }
            None => self.environment_of_package(context, package_name).await?,
        };

        let function = self.function(context, &environment, package_name).await?;
        let route = self.route(context).await?;
        let package = if needs_new_package {
            Some(package::new_package(context, package_name, &environment, &self.destination).await?)
        } else {
            None
        };
        Ok(NewObjects { package, function, route })
    }

    async fn environment_of_package(&self, context: &Context, package_name: &str) -> Result<String> {
        if self.destination.is_offline() {
            return scaffold::package_environment(&self.destination.directory, package_name);
        }
        let package: Package = resource::read(context, package_name).await?;
        Ok(package.spec.environment.name)
    }

    async fn function(&self, context: &Context, environment: &str, package_name: &str) -> Result<Function> {
        let mut function = new_function(context, &self.name, &self.destination).await?;
        let namespace = objects::namespace_of(&function);
        let spec = &mut function.spec;
        spec.environment = Reference::new(&namespace, environment);
        spec.package.package_ref.namespace = namespace;
        spec.package.package_ref.name = package_name.to_owned();
        set_pooled_defaults(spec);

        self.settings.apply(&mut function)?;
        objects::validate(&function)?;
        Ok(function)
    }

    async fn route(&self, context: &Context) -> Result<Option<HttpTrigger>> {
        self.matching.check_for_new_route()?;
        if !self.matching.has_path() {
            return Ok(None);
        }
        let name = uuid::Uuid::new_v4().to_string();
        let mut route: HttpTrigger = resource::new_object(context, &name, &self.destination).await?;
        self.matching.apply(&mut route.spec);
        route.spec.function_ref = FunctionReference::named(&self.name);
        objects::validate(&route)?;
        Ok(Some(route))
    }

    async fn print_or_save_specs(&self, new_objects: NewObjects) -> Result<()> {
        let mut documents = match new_objects.package {
            Some(package) => self.code.spec_documents(package, &self.destination.directory).await?,
            None => Vec::new(),
        };
        documents.push(new_objects.function.to_json());
        if let Some(route) = new_objects.route {
            documents.push(route.to_json());
        }
        scaffold::print_or_save(&self.destination, Kind::FUNCTION, &self.name, documents)
    }

    async fn create_all_or_none(&self, platform: &Platform, new_objects: &NewObjects) -> Result<()> {
        // What can be foreseen is refused before any code is uploaded.
        let name = &self.name;
        let existing = platform.store.find::<Function>(&platform.namespace, name).await?;
        ensure!(
            existing.is_none(),
            "function '{name}' already exists; change it with `fissile function update`"
        );
        let conflict_check = match &new_objects.route {
            Some(route) => Some(ConflictCheck::begin_without_conflicts(platform, route).await?),
            None => None,
        };
        self.settings.execution.common.warn_of_missing_objects(platform).await;

        let mut created = Vec::new();
        let outcome = self.create_each(platform, new_objects, conflict_check, &mut created).await;
        if outcome.is_err() {
            roll_back(platform, created).await;
        }
        outcome
    }

    /// Adds each object to `created` once it is written.
    async fn create_each(
        &self,
        platform: &Platform,
        new_objects: &NewObjects,
        conflict_check: Option<ConflictCheck<'_>>,
        created: &mut Vec<CreatedObject>,
    ) -> Result<()> {
        if let Some(package) = &new_objects.package {
            package::create(platform, package.clone(), &self.code).await?;
            created.push(CreatedObject { kind: Kind::PACKAGE, name: package.name().to_owned() });
        }

        platform.store.create(&new_objects.function).await?;
        created.push(CreatedObject { kind: Kind::FUNCTION, name: self.name.clone() });

        if let Some(route) = &new_objects.route {
            platform.store.create(route).await.context("can't create the route")?;
            created.push(CreatedObject { kind: Kind::HTTP_TRIGGER, name: route.name().to_owned() });
        }
        if let Some(conflict_check) = conflict_check {
            conflict_check.confirm_and_warn().await.context("can't create the route")?;
        }
        Ok(())
    }
}

/// Deletes the objects, the newest first.
async fn roll_back(platform: &Platform, created: Vec<CreatedObject>) {
    for CreatedObject { kind, name } in created.into_iter().rev() {
        let deleted =
            platform.store.raw().delete(kind, &platform.namespace, &name, &Deletion::default()).await;
        if let Err(error) = deleted {
            warn!("{kind} '{name}' is left behind: {error}");
        }
    }
}
