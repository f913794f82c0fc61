//! Makes the plan of a function: the revision that it should serve, and the last one that it did.

use std::sync::Arc;

use fissile_resources::{Condition, ExecutorType, Function, Resource};

use super::code::{self, Code, ResolvedCode};
use super::objects::KnownPackage;
use super::planner::Planner;
use super::versions::PublishedFunction;
use super::{dedicated, history};
use crate::plan::{FunctionPlan, LoadRequest, RevisionPlan};
use crate::revision::Revision;
use crate::{Fault, Name};

pub(super) fn plan_live(
    planner: &Planner<'_>,
    name: &Name,
    function: &Arc<Function>,
    serving: Option<&Arc<Revision>>,
) -> FunctionPlan {
    let package = package_of(planner, name, function);
    let ResolvedCode { code, package_fault } = code::resolve(function, package, serving.map(Arc::as_ref));
    let revision =
        code.as_ref().ok().map(|code| history::next_revision(serving.map(Arc::as_ref), function, code));

    let superseded =
        serving.filter(|serving| !revision.as_ref().is_some_and(|new| new.has_same_content(serving)));
    let last_good = superseded.map(|serving| {
        let earlier = Arc::new(with_settings_of(function, serving));
        let plan = plan_revision(planner, name, &earlier, Ok(Code::of_revision(serving)));
        Arc::new(RevisionPlan { revision: Some(serving.clone()), ..plan })
    });
    let wanted =
        RevisionPlan { revision: revision.map(Arc::new), ..plan_revision(planner, name, function, code) };

    let load_request = function.annotation(Function::LOAD_REQUEST).map(|token| LoadRequest {
        token: token.into(),
        is_answered: function.status.observed_load_request == token && !is_shown_as_pending(function),
    });
    let is_client_done = package.is_some_and(|package| {
        package.resource.generation_known_to(function) == Some(package.resource.generation())
    });
    FunctionPlan {
        name: name.clone(),
        generation: function.generation(),
        package_generation: package.map_or(0, |package| package.resource.generation()),
        is_client_done,
        wanted: Arc::new(wanted),
        last_good,
        package_fault,
        load_request,
        is_in_use: true,
    }
}

/// A version never changes, so it has no revisions. Its secrets and its environment still do.
pub(super) fn plan_version(planner: &Planner<'_>, name: &Name, version: &PublishedFunction) -> FunctionPlan {
    let function = &version.function;
    let resolved = code::resolve_published(function, package_of(planner, name, function), &version.digest);
    FunctionPlan {
        name: name.clone(),
        generation: function.generation(),
        package_generation: 0,
        is_client_done: false,
        wanted: Arc::new(plan_revision(planner, name, function, resolved.code)),
        last_good: None,
        package_fault: resolved.package_fault,
        load_request: None,
        is_in_use: version.is_in_use,
    }
}

/// Whether the function's status says that a load or a build is under way.
fn is_shown_as_pending(function: &Function) -> bool {
    let up_to_date = Condition::find(&function.status.conditions, Function::UP_TO_DATE);
    up_to_date.is_some_and(|condition| matches!(condition.reason.as_str(), "Loading" | "PackageNotBuilt"))
}

fn package_of<'a>(planner: &Planner<'a>, name: &Name, function: &Function) -> Option<&'a KnownPackage> {
    planner.objects.packages.get(&name.sibling(&function.spec.package.package_ref.name))
}

fn plan_revision(
    planner: &Planner<'_>,
    name: &Name,
    function: &Arc<Function>,
    code: Result<Code, Fault>,
) -> RevisionPlan {
    if planner.on_cluster && function.spec.executor() != ExecutorType::Poolmgr {
        dedicated::plan(planner, name, function, code)
    } else {
        planner.function(name, function, code)
    }
}

/// The live function, with the spec and settings of a revision.
fn with_settings_of(live: &Function, revision: &Revision) -> Function {
    let mut spec = revision.function.spec.clone();
    // The state API lets every revision reach only the keyspace that the live function names.
    spec.state.clone_from(&live.spec.state);
    let mut function = Function { metadata: live.metadata.clone(), spec, ..Function::default() };
    function.set_setting_annotations(&revision.function.setting_annotations());
    function
}
