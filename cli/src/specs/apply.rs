//! Makes a platform match a spec directory.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, ensure};
use fissile_resources::{HttpTrigger, Kind, Package, Resource};
use serde_json::Value;

use super::{
    canaries::CanaryRoutes,
    changes::{Change, ChangeReport},
    checks,
    contents::Specs,
    diff::Difference,
    directory::SpecDirectory,
    findings::Findings,
    key::ObjectKey,
    live::{self, OwnedObject},
    object::Placement,
    plan::{self, PlannedWrite},
    references,
    upload::{ArchiveCache, UploadSpec},
    wait,
    write::{self, Written},
};
use crate::{
    objects::{deploy_marks, route_conflicts::ConflictCheck},
    output,
    platform::Platform,
};

/// The flags of `spec apply`, whose help says what each means.
pub(crate) struct ApplyOptions {
    pub(crate) delete: bool,
    /// How long `--wait` waits, if it is given.
    pub(crate) wait_limit: Option<Duration>,
    pub(crate) strict: bool,
    pub(crate) allow_conflicts: bool,
    pub(crate) force_namespace: bool,
    pub(crate) commit_label: bool,
}

pub(crate) struct Applier<'a> {
    pub(crate) platform: &'a Platform,
    pub(crate) directory: SpecDirectory,
    pub(crate) options: ApplyOptions,
}

/// The writes that have passed every check, and what they were checked against.
struct Plan<'a> {
    writes: Vec<PlannedWrite<'a>>,
    live: HashMap<ObjectKey, Value>,
    conflict_check: ConflictCheck<'a>,
}

impl Applier<'_> {
    pub(crate) async fn apply_once(&self) -> Result<()> {
        let specs = self.read(&mut Vec::new()).await?;
        let updated_functions = self.apply(&specs, &mut ArchiveCache::default()).await?;
        self.wait(&specs, &updated_functions).await
    }

    /// Says what an apply would change. Fails if the apply would.
    pub(crate) async fn dry_run(&self) -> Result<()> {
        let specs = self.read(&mut Vec::new()).await?;
        let plan = self.plan(&specs, &mut ArchiveCache::default()).await?;

        let mut report = ChangeReport::new(true);
        for difference in self.differences(&specs, &plan).await? {
            report.record(difference.change(), difference.key);
        }
        report.print(Ok(()))?;
        plan.conflict_check.refuse_losers()
    }

    /// Shows how an apply would change each object, and returns whether it would change any. Fails if the
    /// apply would.
    pub(crate) async fn diff(&self) -> Result<bool> {
        let specs = self.read(&mut Vec::new()).await?;
        let plan = self.plan(&specs, &mut ArchiveCache::default()).await?;

        let differences = self.differences(&specs, &plan).await?;
        for difference in &differences {
            output::try_print_line(&difference.lines()?.join("\n"))?;
        }
        plan.conflict_check.refuse_losers()?;
        Ok(!differences.is_empty())
    }

    /// Reads the specs and makes every check. `uploads` gets the archives that they declare even if a
    /// check fails, so that `--watch` knows which source files to watch.
    pub(super) async fn read(&self, uploads: &mut Vec<UploadSpec>) -> Result<Specs> {
        let mut findings = Findings::new(self.options.strict);
        let placement =
            Placement { namespace: &self.platform.namespace, force: self.options.force_namespace };
        let specs = self.directory.read(&placement, &mut findings)?;
        *uploads = specs.uploads.values().map(|declared| declared.upload.clone()).collect();

        if !findings.has_errors() {
            let waits = self.options.wait_limit.is_some();
            references::check_live(self.platform, &specs, waits, &mut findings).await;
        }
        checks::check_included_files(&specs, &mut findings);
        if self.platform.is_local() {
            checks::check_for_local_platform(&specs, &mut findings);
        }
        findings.report()?;
        Ok(specs)
    }

    /// Returns the functions that existed, and whose spec or package has changed.
    pub(super) async fn apply(&self, specs: &Specs, cache: &mut ArchiveCache) -> Result<Vec<ObjectKey>> {
        let Plan { writes, live, conflict_check } = self.plan(specs, cache).await?;

        // The archives go first, so that no package refers to one that the store lacks.
        plan::upload_archives(self.platform, &writes, &live).await?;
        plan::unmark_rollbacks(self.platform, &writes, &live).await;
        conflict_check.avoid_tie().await;

        let mut report = ChangeReport::default();
        let mut updated_functions = Vec::new();
        let mut outcome = self.write_objects(specs, writes, live, &mut report, &mut updated_functions).await;
        if outcome.is_ok() {
            outcome = self.delete_surplus_objects(specs, &mut report).await;
        }
        report.print(outcome)?;

        let mut findings = Findings::new(self.options.strict);
        findings.warnings = conflict_check.confirm().await?;
        findings.report()?;
        Ok(updated_functions)
    }

    /// With `--wait`, waits until all that the specs hold serves. Otherwise waits a moment for the updates.
    pub(super) async fn wait(&self, specs: &Specs, updated_functions: &[ObjectKey]) -> Result<()> {
        match self.options.wait_limit {
            Some(limit) => wait::until_serving(self.platform, specs, limit).await,
            None => {
                wait::linger(self.platform, updated_functions).await;
                Ok(())
            }
        }
    }

    /// Whatever can be refused is refused here, before anything is written.
    async fn plan<'a>(&'a self, specs: &'a Specs, cache: &mut ArchiveCache) -> Result<Plan<'a>> {
        let mut writes = Vec::new();
        for object in &specs.objects {
            writes.push(
                PlannedWrite::prepare(self.platform, specs, object, self.options.commit_label, cache).await?,
            );
        }
        let live = live::snapshot(self.platform, specs).await?;
        let mut writes = self.check_ownership(specs, writes, &live)?;

        let canary_routes = CanaryRoutes::find(specs, &live);
        for write in &mut writes {
            write.allow_for_canary(&canary_routes, &live);
        }
        plan::name_awaited_functions(&mut writes, &live);
        let conflict_check = self.begin_conflict_check(specs, &writes).await?;
        Ok(Plan { writes, live, conflict_check })
    }

    fn may_replace(&self, specs: &Specs, live_object: &Value) -> bool {
        self.options.allow_conflicts || live::is_owned_by(live_object, specs)
    }

    /// Refuses to overwrite what belongs to others, and returns the writes that may go ahead.
    fn check_ownership<'a>(
        &self,
        specs: &Specs,
        writes: Vec<PlannedWrite<'a>>,
        live: &HashMap<ObjectKey, Value>,
    ) -> Result<Vec<PlannedWrite<'a>>> {
        let mut allowed = Vec::new();
        let mut conflicts = Vec::new();
        for write in writes {
            let key = write.object.key();
            if live.get(&key).is_none_or(|live_object| self.may_replace(specs, live_object)) {
                allowed.push(write);
                continue;
            }

            let ObjectKey { kind, name, .. } = key;
            let location = write.object.document.location();
            let conflict = format!("{location}: {kind} '{name}' exists, and these specs didn't make it");
            // Fission skips these kinds, so its users apply them with kubectl.
            let is_skipped_by_fission = matches!(kind, Kind::SECRET | Kind::CONFIG_MAP | Kind::CANARY_CONFIG);
            if is_skipped_by_fission && !self.options.strict {
                warn!("{conflict}; it is left as it is");
            } else {
                conflicts.push(conflict);
            }
        }
        ensure!(conflicts.is_empty(), "{}\n--allowconflicts takes them over", conflicts.join("\n"));
        Ok(allowed)
    }

    /// Fails if one of the routes would take the requests of a route that stays.
    async fn begin_conflict_check(
        &self,
        specs: &Specs,
        writes: &[PlannedWrite<'_>],
    ) -> Result<ConflictCheck<'_>> {
        let mut routes = Vec::new();
        for write in writes.iter().filter(|write| write.object.kind == Kind::HTTP_TRIGGER) {
            routes.push(HttpTrigger::from_json(&write.desired.value)?);
        }
        let mut conflict_check = ConflictCheck::begin(self.platform, routes).await?;

        for object in self.surplus_objects(specs).await? {
            if object.key.kind == Kind::HTTP_TRIGGER && !object.is_shared() {
                conflict_check.expect_deletion(&object.key.namespace, &object.key.name);
            }
        }
        conflict_check.refuse_takeovers()?;
        Ok(conflict_check)
    }

    async fn write_objects(
        &self,
        specs: &Specs,
        writes: Vec<PlannedWrite<'_>>,
        mut live: HashMap<ObjectKey, Value>,
        report: &mut ChangeReport,
        updated_functions: &mut Vec<ObjectKey>,
    ) -> Result<()> {
        let mut changed_packages = HashMap::<ObjectKey, Package>::new();
        let mut awaiting_packages = Vec::new();
        for PlannedWrite { object, mut desired, .. } in writes {
            let key = object.key();
            let live_object = live.remove(&key);
            let is_existing_function = key.kind == Kind::FUNCTION && live_object.is_some();
            // Packages are written before functions.
            desired.changed_package =
                object.package_key().and_then(|key| changed_packages.get(&key).cloned());

            let may_replace = |live_object: &Value| self.may_replace(specs, live_object);
            let written = write::upsert(self.platform, &desired, live_object.clone(), may_replace)
                .await
                .with_context(|| object.document.location())?;
            if is_existing_function && (written.is_some() || desired.changed_package.is_some()) {
                updated_functions.push(key.clone());
            }

            // A package that needs no write may have the mark of an apply that was interrupted.
            let present = written.as_ref().map(|written| &written.object).or(live_object.as_ref());
            if let Some(package) =
                present.filter(|it| it["metadata"]["annotations"][Package::AWAITED_FUNCTIONS].is_string())
            {
                awaiting_packages.push(Package::from_json(package)?);
            }

            let Some(Written { change, object: stored, has_new_spec }) = written else { continue };
            report.record(change, key.clone());
            if key.kind == Kind::PACKAGE && has_new_spec {
                changed_packages.insert(key, Package::from_json(&stored)?);
            }
        }
        for package in &awaiting_packages {
            deploy_marks::stop_awaiting(&self.platform.store, package).await?;
        }
        Ok(())
    }

    async fn delete_surplus_objects(&self, specs: &Specs, report: &mut ChangeReport) -> Result<()> {
        for object in self.objects_to_delete(specs).await? {
            live::delete(self.platform, &object).await?;
            report.record(Change::Deleted, object.key);
        }
        Ok(())
    }

    /// The surplus objects that no other copy of the specs may need. Says which ones stay.
    async fn objects_to_delete(&self, specs: &Specs) -> Result<Vec<OwnedObject>> {
        let mut objects = self.surplus_objects(specs).await?;
        for object in &objects {
            object.note_if_shared();
        }
        objects.retain(|object| !object.is_shared());
        Ok(objects)
    }

    /// With `--delete`, what the specs have made and no longer hold, each before what it refers to.
    async fn surplus_objects(&self, specs: &Specs) -> Result<Vec<OwnedObject>> {
        if !self.options.delete {
            return Ok(Vec::new());
        }
        let wanted = specs.keys();
        let owned = live::owned(self.platform, specs).await?;
        Ok(owned.into_iter().rev().filter(|object| !wanted.contains(&object.key)).collect())
    }

    /// What carrying out the plan would do, in the order in which it would.
    async fn differences(&self, specs: &Specs, plan: &Plan<'_>) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        for PlannedWrite { object, desired, .. } in &plan.writes {
            let key = object.key();
            let before = plan.live.get(&key);
            let after = match before {
                Some(live_object) => write::replacement(desired, live_object),
                None => Some(desired.value.clone()),
            };
            if after.is_some() {
                differences.push(Difference { key, before: before.cloned(), after });
            }
        }
        for OwnedObject { key, value, .. } in self.objects_to_delete(specs).await? {
            differences.push(Difference { key, before: Some(value), after: None });
        }
        Ok(differences)
    }
}
