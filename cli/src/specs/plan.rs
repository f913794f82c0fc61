//! Turns an object of the specs into what is sent to the platform, and uploads its archives.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use fissile_resources::{CanaryConfig, Environment, Function, Kind, Package, Resource};
use fissile_storage::ArchiveFile;
use serde_json::{Value, json};

use super::{
    canaries::{self, CanaryRoutes, WeightSource},
    contents::{DeclaredUpload, Specs},
    key::ObjectKey,
    live,
    object::SpecObject,
    upload::{ARCHIVE_FIELDS, ArchiveCache, upload_name},
    write::{self, Desired},
};
use crate::{
    archives::{git, transfer},
    json,
    objects::deploy_marks,
    platform::Platform,
};

/// An object as it should be, with the archives that it needs in the store.
pub(super) struct PlannedWrite<'a> {
    pub(super) object: &'a SpecObject,
    pub(super) desired: Desired,
    archives: Vec<ArchiveFile>,
}

impl<'a> PlannedWrite<'a> {
    /// Marks the object as the directory's own, and packs the archives that it names.
    pub(super) async fn prepare(
        platform: &Platform,
        specs: &Specs,
        object: &'a SpecObject,
        adds_commit_label: bool,
        cache: &mut ArchiveCache,
    ) -> Result<Self> {
        let mut desired = live::with_owner_annotations(platform, specs, object);
        // A file that was saved from a live object has these, and they say nothing of the next deploy.
        json::fields_mut(&mut desired["metadata"]["annotations"]).retain(|key, _| {
            key != CanaryConfig::BEFORE_CANARY
                && key != Package::AWAITED_FUNCTIONS
                && !Function::DEPLOY_ANNOTATIONS.contains(&key.as_str())
        });
        if adds_commit_label {
            desired["metadata"]["labels"]["commit"] = git::commit_of(&object.document.file)?.into();
        }

        let mut archives = Vec::new();
        for field in ARCHIVE_FIELDS {
            let declared = upload_name(&object.spec()[field]).and_then(|name| specs.uploads.get(name));
            let Some(DeclaredUpload { upload, document }) = declared else { continue };
            let packed = cache
                .pack(upload, &specs.project_root, &specs.values_files())
                .with_context(|| document.location())?;
            let archive = transfer::reference_to(&packed).with_context(|| document.location())?;

            // A repository is source only if the environment can build it. Otherwise it is run as it is.
            let is_source =
                field == "source" && (upload.git.is_none() || can_build(platform, specs, object).await?);
            let target_field = if is_source { "source" } else { "deployment" };
            json::fields_mut(&mut desired["spec"]).shift_remove(field);
            desired["spec"][target_field] = json!(archive);
            if let Some(name) = packed.lone_file_name() {
                desired["metadata"]["annotations"][Package::FILE_NAME] = name.into();
            }

            if archive.literal.is_empty() {
                archives.push(packed);
            }
        }
        Ok(Self { object, desired: Desired::new(object.kind, desired), archives })
    }

    /// If this is the route of a canary in the specs, keeps the write from undoing the canary's work.
    pub(super) fn allow_for_canary(&mut self, routes: &CanaryRoutes, live: &HashMap<ObjectKey, Value>) {
        let key = self.object.key();
        if !routes.all.contains(&key) {
            return;
        }
        let Desired { value, has_unchanged_canary, .. } = &mut self.desired;
        canaries::record_weights(value);
        *has_unchanged_canary = routes.of_unchanged_canaries.contains(&key);

        let source = live.get(&key).map(|live| canaries::weight_source(value, live, *has_unchanged_canary));
        if source == Some(WeightSource::LiveInDoubt) {
            let location = self.object.document.location_of("spec.functionref");
            note!(
                "{location}: the route keeps its live weights, which its canary may have set; \
                 if you have just changed those in the file, also set them with `fissile route update`"
            );
        }
    }
}

/// Whether a package's environment has a builder, or may yet get one because it doesn't exist.
async fn can_build(platform: &Platform, specs: &Specs, package: &SpecObject) -> Result<bool> {
    let name = json::text(&package.spec()["environment"]["name"]);
    let key = package.key().sibling(Kind::ENVIRONMENT, &name);

    // The objects are sorted by kind, and environments come before packages.
    let mut earlier_kinds = specs.objects.iter().take_while(|object| object.kind != Kind::PACKAGE);
    let environment = match earlier_kinds.find(|object| object.key() == key) {
        Some(object) => Some(Environment::from_json(object.value())?),
        None => platform.store.find(&key.namespace, &key.name).await?,
    };
    Ok(environment.is_none_or(|environment| environment.spec.has_builder()))
}

/// Sends the archives that the store lacks. One that no live package refers to is sent even if the
/// store has it, since the pruner may be about to delete it.
pub(super) async fn upload_archives(
    platform: &Platform,
    writes: &[PlannedWrite<'_>],
    live: &HashMap<ObjectKey, Value>,
) -> Result<()> {
    let live_archives = live.values().flat_map(|object| ARCHIVE_FIELDS.map(|field| &object["spec"][field]));
    let checksums_in_use: HashSet<_> =
        live_archives.filter_map(|archive| archive["checksum"]["sum"].as_str()).collect();

    let mut seen = HashSet::new();
    for packed in writes.iter().flat_map(|write| &write.archives) {
        let digest = packed.digest();
        if !seen.insert(digest) {
            continue;
        }
        let is_in_use = checksums_in_use.contains(digest.to_string().as_str());
        if is_in_use && platform.storage().await?.check(&digest.id()).await.is_ok() {
            continue;
        }
        transfer::upload(platform, packed).await?;
    }
    Ok(())
}

/// Tells each package which of its present and future functions are about to change.
pub(super) fn name_awaited_functions(writes: &mut [PlannedWrite<'_>], live: &HashMap<ObjectKey, Value>) {
    let mut changing_by_package = HashMap::<ObjectKey, Vec<String>>::new();
    for PlannedWrite { object, desired, .. } in writes.iter().filter(|it| it.object.kind == Kind::FUNCTION) {
        let key = object.key();
        let Some(before) = live.get(&key) else { continue };
        let Some(after) = write::replacement(desired, before) else { continue };
        let package_name = |function: &Value| json::text(&function["spec"]["package"]["packageref"]["name"]);
        for name in HashSet::from([package_name(before), package_name(&after)]) {
            changing_by_package.entry(key.sibling(Kind::PACKAGE, &name)).or_default().push(key.name.clone());
        }
    }
    for write in writes {
        write.desired.awaited_functions = changing_by_package.remove(&write.object.key()).unwrap_or_default();
    }
}

/// Takes the mark of a rollback off each function whose package is about to change.
pub(super) async fn unmark_rollbacks(
    platform: &Platform,
    writes: &[PlannedWrite<'_>],
    live: &HashMap<ObjectKey, Value>,
) {
    let mut changing_by_namespace = HashMap::<String, HashSet<String>>::new();
    for PlannedWrite { object, desired, .. } in writes.iter().filter(|it| it.object.kind == Kind::PACKAGE) {
        let key = object.key();
        let keeps_spec = live.get(&key).is_some_and(|live| {
            write::replacement(desired, live).is_none_or(|next| next["spec"] == live["spec"])
        });
        if !keeps_spec {
            changing_by_namespace.entry(key.namespace).or_default().insert(key.name);
        }
    }
    for (namespace, packages) in &changing_by_namespace {
        deploy_marks::unmark_rollbacks_of_users(&platform.store, namespace, packages).await;
    }
}
