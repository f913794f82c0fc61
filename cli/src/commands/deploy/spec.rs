//! `fissile deploy --spec`: writes a project's specs, or brings those that it wrote up to date.

use std::path::Path;

use anyhow::{Result, ensure};
use fissile_environments::Runtime;
use fissile_resources::{Archive, Environment, Function, HttpTrigger, Package, Resource};

use super::{
    flags::ProjectFlags,
    images::{self, Images},
    plan::{EnvironmentName, Plan, TAKEOVER_ADVICE},
    report, route,
};
use crate::{
    objects,
    platform::Context,
    project::ProjectFiles,
    specs::{Origin, UploadSpec, editor::SpecEditor},
};

pub(super) async fn save(
    context: &Context,
    flags: &ProjectFlags,
    files: &ProjectFiles,
    directory: &Path,
) -> Result<()> {
    let name = flags.function_name(files)?;
    let namespace = context.requested_namespace();
    let mut editor = SpecEditor::open(directory, &format!("{name}.yaml"))?;
    let existing: Option<Function> = editor.find(&name)?;

    let upload_name = format!("{name}-source");
    let origin = editor.find_upload(&upload_name)?.map(|upload| upload.origin(files.path(), directory));
    let mut own_function = existing.as_ref();
    if let Some(Origin::Elsewhere(other)) = &origin {
        ensure!(
            flags.force,
            "function '{name}' in the specs came from {}; {TAKEOVER_ADVICE}",
            other.display()
        );
        // What was assumed of the other project says nothing of this one.
        own_function = None;
    }
    let plan = Plan::new(flags, files, own_function, false)?;

    // The environment is the project's own, since specs delete what they hold.
    let present_environment = existing.as_ref().map(|function| function.spec.environment.name.clone());
    let environment_name = flags.environment.clone().or(present_environment).unwrap_or_else(|| name.clone());
    let environment = EnvironmentName { name: environment_name, is_assumed: false };
    let is_new = existing.is_none();
    let needs_environment = flags.sets_images() || (is_new && flags.environment.is_none());
    save_environment(context, &plan, &mut editor, &environment.name, needs_environment).await?;

    let present_package = existing.as_ref().map(|function| function.spec.package.package_ref.name.clone());
    let package_name = present_package.unwrap_or_else(|| name.clone());
    let is_zipped = files.single_file().is_none() || plan.recipe.needs_file_names();
    let upload = UploadSpec::of_project(upload_name, files.path(), is_zipped, directory)?;
    if !matches!(origin, Some(Origin::Project)) {
        editor.save_upload(&upload)?;
    }
    let mut package =
        editor.find(&package_name)?.unwrap_or_else(|| named::<Package>(&namespace, &package_name));
    plan.edit_package(&mut package, &environment.name, &Archive::from_url(&upload.url(), ""));
    // On a platform, the old deployment serves until the build ends. In a file, it would replace that build.
    if !package.spec.source.is_empty() {
        package.spec.deployment = Archive::default();
    }
    editor.save(&package)?;

    let mut function = existing.unwrap_or_else(|| Plan::new_function(namespace.clone(), &name));
    plan.edit_function(&mut function, &environment, &package_name)?;
    if is_new {
        objects::validate(&function)?;
    }
    editor.save(&function)?;

    let present_route: Option<HttpTrigger> = editor.find(&name)?;
    let new_route = || (is_new || flags.sets_route()).then(|| route::new(namespace.clone(), &name, flags));
    let mut route = present_route.or_else(new_route);
    if let Some(route) = &mut route {
        route::edit(route, flags);
        if is_new {
            objects::validate(route)?;
        }
        editor.save(route)?;
    }

    let omissions = report::omissions(files, &files.select()?);
    for line in report::assumptions(&plan, &function, route.as_ref()).iter().chain(&omissions) {
        note!("{line}");
    }
    if needs_environment && flags.image.is_none() && !context.names_cluster() {
        note!("The images are named for the local platform. For a cluster, give --kube-context or --image");
    }
    editor.commit()
}

fn named<T: Resource>(namespace: &Option<String>, name: &str) -> T {
    let mut object = T::named("", name);
    object.meta_mut().namespace.clone_from(namespace);
    object
}

async fn save_environment(
    context: &Context,
    plan: &Plan<'_>,
    editor: &mut SpecEditor,
    name: &str,
    is_needed: bool,
) -> Result<()> {
    let present: Option<Environment> = editor.find(name)?;
    let Some(present) = present else {
        if is_needed {
            let images = choose_images(context, plan).await?;
            editor.save(&images.new_environment(context.requested_namespace(), name))?;
        }
        return Ok(());
    };

    let Plan { flags, recipe, .. } = plan;
    let present_runtime = Runtime::for_image(&present.spec.runtime.image);
    let sets_runtime = flags.image.is_some() || present_runtime.is_some_and(|it| it != recipe.runtime);
    let present_builder = Runtime::for_builder_image(&present.spec.builder.image);
    let lacks_builder = recipe
        .builder
        .is_some_and(|needed| !present.spec.has_builder() || present_builder.is_some_and(|it| it != needed));
    let sets_builder = flags.builder.is_some() || lacks_builder;
    if !sets_runtime && !sets_builder && !context.names_cluster() {
        return Ok(());
    }
    editor.refuse_if_others_use(name)?;

    let images = choose_images(context, plan).await?;
    let mut environment = present;
    if sets_runtime || context.names_cluster() {
        environment.spec.runtime.image = images.runtime;
    }
    if sets_builder || context.names_cluster() {
        images::set_builder(&mut environment, &images.builder);
    }
    editor.save(&environment)
}

async fn choose_images(context: &Context, plan: &Plan<'_>) -> Result<Images> {
    let cluster = if context.names_cluster() { Some(context.platform().await?) } else { None };
    Images::choose(plan, cluster).await
}
