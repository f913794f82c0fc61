//! `fissile deploy --spec`: writes a project's specs, or brings those that it wrote up to date.

use std::path::Path;

use anyhow::Result;
use fissile_environments::Runtime;
use fissile_resources::{Archive, Environment, Function, HttpTrigger, Package, Resource};

use super::{
    flags::ProjectFlags,
    images::{self, Images},
    plan::{EnvironmentName, Plan},
    report, route,
};
use crate::{
    objects,
    platform::Context,
    project::ProjectFiles,
    specs::{UploadSpec, editor::SpecEditor},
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
    let plan = Plan::new(flags, files, existing.as_ref(), false)?;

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
    let upload = UploadSpec::of_project(format!("{name}-source"), files.path(), is_zipped, directory)?;
    editor.add_upload_unless_present(&upload);
    let mut package =
        editor.find(&package_name)?.unwrap_or_else(|| named::<Package>(&namespace, &package_name));
    plan.edit_package(&mut package, &environment.name, &Archive::from_url(&upload.url(), ""));
    editor.save(&package)?;

    let mut function = existing.unwrap_or_else(|| Plan::new_function(namespace.clone(), &name));
    plan.edit_function(&mut function, &environment, &package_name)?;
    if is_new {
        objects::validate(&function)?;
    }
    editor.save(&function)?;

    let present_route: Option<HttpTrigger> = editor.find(&name)?;
    let new_route = || (is_new || flags.sets_route()).then(|| route::new(namespace.clone(), &name, flags));
    if let Some(mut route) = present_route.or_else(new_route) {
        route::edit(&mut route, flags);
        if is_new {
            objects::validate(&route)?;
        }
        editor.save(&route)?;
    }

    let omissions = report::omissions(files, &files.select()?);
    for line in report::assumptions(&plan.recipe, &function).iter().chain(&omissions) {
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
    let sets_builder = flags.builder.is_some() || (recipe.builder.is_some() && !present.spec.has_builder());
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
