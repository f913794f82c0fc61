//! Gives a function the spec and code of one of its revisions.

use anyhow::{Context as _, Result, ensure};
use fissile_resources::{Function, FunctionRevision, FunctionRevisionSpec, Package, Resource};
use tokio::time::timeout;

use super::{
    flags::RollbackFlags,
    package,
    target::{History, original_sequence},
};
use crate::{
    commands::function::revisions,
    objects::{self, deploy_marks, rollouts},
    platform::Platform,
    specs::live,
};

pub(super) async fn roll_back(platform: &Platform, flags: &RollbackFlags) -> Result<()> {
    let name = &flags.name;
    let requested = flags.to.as_deref().map(parse_sequence).transpose()?;
    let function: Function = objects::read(platform, name).await?;
    let package = rollouts::package_of(&platform.store, &function).await?;
    let revisions = revisions::of_function(platform, &function).await?;
    let history = History { function: &function, package: package.as_ref(), revisions: &revisions };
    let target = history.target(requested)?;

    if let (Some(package), Some(serving)) = (&package, revisions.last()) {
        withdraw_spec_of_unbuilt_update(platform, name, package, &serving.spec).await?;
    }
    restore(platform, &function, target).await?;
    say!("Function '{name}' rolled back to revision {}", target.spec.sequence);
    if let Some(directory) = live::directory_of(&function) {
        warn!(
            "function '{name}' belongs to the spec directory '{directory}', \
             so the next `fissile spec apply` deploys its files again"
        );
    }

    if !flags.wait {
        rollouts::linger(&platform.store, &platform.namespace, name).await;
        return Ok(());
    }
    let loaded = timeout(flags.timeout, rollouts::load_and_wait(&platform.store, &platform.namespace, name));
    loaded.await.ok().with_context(|| format!("timed out waiting for function '{name}' to load"))?
}

fn parse_sequence(text: &str) -> Result<i64> {
    let sequence = text.parse().ok().filter(|sequence| *sequence >= 1);
    sequence.with_context(|| {
        format!(
            "--to takes a number from `fissile function revisions`, not {text:?}; a version needs --alias"
        )
    })
}

/// An update's spec waits for its build. Ending that build would let it serve for a moment with the code
/// of the last one, and be recorded as a revision that nobody has deployed.
async fn withdraw_spec_of_unbuilt_update(
    platform: &Platform,
    name: &str,
    package: &Package,
    serving: &FunctionRevisionSpec,
) -> Result<()> {
    if package.build_status().is_runnable() || package.name() != serving.snapshot.package.package_ref.name {
        return Ok(());
    }
    let edit = |function: &mut Function| {
        restore_spec(function, serving);
        Ok(())
    };
    objects::update(platform, name, edit).await?;
    Ok(())
}

async fn restore(platform: &Platform, stored: &Function, revision: &FunctionRevision) -> Result<()> {
    let target = &revision.spec;
    // The package is written before the function, so the change is tried on a copy first.
    let mut preview = stored.clone();
    restore_spec(&mut preview, target);
    objects::validate(&preview)?;

    let restored_package = match revision.package() {
        Some(earlier) => Some(package::restore(platform, stored, &earlier).await?),
        None => None,
    };

    let restores = format!("{}/{}", original_sequence(target), uuid::Uuid::new_v4());
    let edit = |function: &mut Function| {
        ensure!(function.uid() == stored.uid(), "function '{}' has been replaced meanwhile", stored.name());
        restore_spec(function, target);
        deploy_marks::annotate(function, Function::RESTORES, restores.clone());
        if let Some(restored_package) = &restored_package {
            restored_package.apply(function);
        }
        Ok(())
    };
    let written = objects::update(platform, stored.name(), edit).await?;

    // The mark may be that of an interrupted deploy, so it goes even if the package was not written.
    if let Some(package) = rollouts::package_of(&platform.store, &written).await? {
        deploy_marks::stop_awaiting(&platform.store, &package).await?;
    }
    Ok(())
}

/// The function's state, how its versions are kept, and which spec directory owns it, stay as they are.
fn restore_spec(function: &mut Function, target: &FunctionRevisionSpec) {
    let present = function.clone();
    function.spec = target.snapshot.clone();
    function.set_setting_annotations(&target.annotations);
    live::copy_ownership(&present, function);
    function.spec.versioning = present.spec.versioning;
    function.spec.state = present.spec.state;
}
