//! The statuses of routes that name versions and aliases.

use std::sync::Arc;

use fissile_protocol::feed::change::Kind;
use fissile_resources::{
    Event, Function, FunctionAlias, FunctionReference, FunctionVersion, HttpTrigger, Resource,
};

use super::table::RouteTable;
use super::targets::TargetEvent;

/// With the function `f`, and a route to it that `edit` qualifies.
fn table(edit: impl FnOnce(&mut FunctionReference)) -> RouteTable {
    let mut trigger = HttpTrigger::named("default", "route");
    trigger.spec.relative_url = "/f".into();
    trigger.spec.function_ref = FunctionReference::named("f");
    edit(&mut trigger.spec.function_ref);

    let mut table = RouteTable::default();
    table.apply_target_event(TargetEvent::Function(Event::Listed(vec![
        Function::named("default", "f").into(),
    ])));
    table.put_trigger(&trigger.into());
    table
}

fn alias(name: &str, function: &str, resolved_version: &str) -> Arc<FunctionAlias> {
    let mut alias = FunctionAlias::named("default", name);
    alias.spec.function_name = function.into();
    alias.status.resolved_version = resolved_version.into();
    alias.into()
}

fn version(name: &str, function: &str) -> Arc<FunctionVersion> {
    let mut version = FunctionVersion::named("default", name);
    version.spec.function_name = function.into();
    version.into()
}

/// What the event makes of the route's status.
fn after(table: &mut RouteTable, event: TargetEvent) -> String {
    table.apply_target_event(event);
    let Some(status) = table.take_changed_statuses().pop() else { return "unchanged".into() };
    let Some(rejection) = status.rejection else { return "served".into() };
    assert_eq!(rejection.reason, "FunctionNotFound");
    rejection.message
}

#[test]
fn a_route_to_an_alias_says_what_is_missing() {
    let table = &mut table(|reference| reference.alias = "prod".into());
    // The route is on the feed before either listing, and its status waits for both.
    let Kind::PutRoute(route) = table.take_feed_changes().remove(0).change else { panic!("no route") };
    assert_eq!(route.targets[0].function.as_ref().unwrap().name, "f:prod");
    assert_eq!(after(table, TargetEvent::Version(Event::Listed(Vec::new()))), "unchanged");

    for (event, expected) in [
        (Event::Listed(vec![alias("g.prod", "g", "g-v1")]), r#"alias "prod" of function "f" not found"#),
        (Event::Applied(alias("prod", "g", "g-v1")), r#"alias "prod" belongs to function "g", not to "f""#),
        (
            Event::Applied(alias("f.prod", "f", "")),
            r#"alias "prod" of function "f" has not resolved to a version"#,
        ),
        (Event::Applied(alias("f.prod", "f", "f-v1")), "served"),
        (Event::Applied(alias("f.prod", "f", "f-v2")), "unchanged"),
        (Event::Listed(Vec::new()), r#"alias "prod" of function "f" not found"#),
        (Event::Applied(alias("prod", "f", "f-v1")), "served"),
    ] {
        assert_eq!(after(table, TargetEvent::Alias(event)), expected);
    }
    assert_eq!(after(table, TargetEvent::Function(Event::Listed(Vec::new()))), r#"function "f" not found"#);
}

#[test]
fn a_route_to_a_version_gets_a_status_even_if_versions_are_never_listed() {
    let table = &mut table(|reference| reference.version = "f-v1".into());
    let not_found = r#"version "f-v1" of function "f" not found"#;
    assert_eq!(after(table, TargetEvent::ListingsOverdue), not_found);
    assert_eq!(after(table, TargetEvent::Version(Event::Listed(vec![version("f-v1", "f")]))), "served");
    assert_eq!(after(table, TargetEvent::Version(Event::Deleted(version("f-v1", "f")))), not_found);
}

#[test]
fn a_route_cannot_reach_another_functions_version() {
    let table = &mut table(|reference| reference.version = "g-v1".into());
    table.apply_target_event(TargetEvent::Alias(Event::Listed(Vec::new())));
    assert_eq!(
        after(table, TargetEvent::Version(Event::Listed(vec![version("g-v1", "g")]))),
        r#"version "g-v1" belongs to function "g", not to "f""#
    );
}
