//! `create`, `get`, `update`, `delete`, `list` and `wait`, for any kind.

use anyhow::Result;
use fissile_resources::{Kind, Query, Resource};

use super::{
    edit::ObjectEdit,
    table::{TableRow, print_object_table, print_objects},
};
use crate::{
    arguments::flags::{DeleteFlags, Destination, GetFlags, ListFlags, WaitFlags},
    objects::{self, conditions},
    output,
    platform::Context,
    specs::scaffold,
};

pub(crate) fn name_or_uuid(name: Option<String>) -> String {
    name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string())
}

/// An empty object in the namespace that a create command means. One that is bound for a spec
/// file gets none unless the user named one, so that the file can be applied anywhere.
pub(crate) async fn new_object<T: Resource>(
    context: &Context,
    name: &str,
    destination: &Destination,
) -> Result<T> {
    let mut object = T::named("", name);
    object.meta_mut().namespace = if destination.is_offline() {
        context.requested_namespace()
    } else {
        Some(context.platform().await?.namespace.clone())
    };
    Ok(object)
}

/// Applies `edit` to an object from [`new_object`]. Then creates it, or saves or prints its spec.
pub(crate) async fn create<E: ObjectEdit>(
    context: &Context,
    mut object: E::Object,
    edit: &E,
    destination: &Destination,
) -> Result<E::Object> {
    edit.apply(&mut object)?;
    if destination.is_offline() {
        objects::validate(&object)?;
        scaffold::print_or_save(destination, E::Object::KIND, object.name(), vec![object.to_json()])?;
    } else {
        edit.write_new(context, &object).await?;
        say!("{} '{}' created", E::Object::NOUN, object.name());
    }
    Ok(object)
}

pub(crate) async fn update<E: ObjectEdit>(context: &Context, name: &str, edit: &E) -> Result<E::Object> {
    let platform = context.platform_for_writing().await?;
    let stored: E::Object = objects::read(platform, name).await?;

    // The write is retried after a conflict. The checks run here, on a copy, so that each warns only once.
    let mut preview = stored.clone();
    edit.apply(&mut preview)?;
    edit.check(platform, &preview).await?;

    let written = edit.write_update(platform, &stored, &preview).await?;
    say!("{} '{name}' updated", E::Object::NOUN);
    Ok(written)
}

pub(crate) async fn read<T: Resource>(context: &Context, name: &str) -> Result<T> {
    objects::read(context.platform().await?, name).await
}

pub(crate) async fn get<T: TableRow>(context: &Context, flags: &GetFlags) -> Result<()> {
    let object: T = read(context, &flags.name).await?;
    flags.output.format.print(object.to_json(), || {
        let details = object.details();
        print_object_table(&[object]);
        output::print_fields(details);
    })
}

/// The objects that `list` shows, for a kind that filters or sorts them first.
pub(crate) async fn select<T: Resource>(context: &Context, flags: &ListFlags) -> Result<Vec<T>> {
    let platform = context.platform().await?;
    let query = if flags.all_namespaces { Query::all() } else { platform.namespace_query() };
    Ok(platform.store.list(&query).await?)
}

pub(crate) async fn list<T: TableRow>(context: &Context, flags: &ListFlags) -> Result<()> {
    let objects = select::<T>(context, flags).await?;
    print_objects(&objects, flags.output.format)
}

pub(crate) async fn delete<T: TableRow>(context: &Context, flags: &DeleteFlags) -> Result<()> {
    let platform = context.platform_for_writing().await?;
    match platform.store.delete::<T>(&platform.namespace, &flags.name).await {
        Ok(()) => {
            say!("{} '{}' deleted", T::NOUN, flags.name);
            Ok(())
        }
        Err(error) if !error.is_not_found() => Err(error.into()),
        Err(_) if flags.ignore_not_found => Ok(()),
        Err(_) => Err(objects::not_found(T::KIND, &platform.namespace, &flags.name)),
    }
}

pub(crate) async fn wait(context: &Context, kind: Kind, flags: &WaitFlags) -> Result<()> {
    conditions::wait_for(context, kind, flags).await?;
    let outcome = if flags.goal == "delete" { "deleted" } else { "condition met" };
    say!("{kind} '{}' {outcome}", flags.name);
    Ok(())
}
