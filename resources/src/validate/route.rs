//! The rules of an HTTP trigger.

use serde_json::Value;

use super::{check::Check, pod, reference::function_ref};
use crate::kinds::{METHODS, RESERVED_PATHS, ROOT_NEEDS_PREFIX};
use crate::{CorsConfig, HttpTrigger};

pub(super) fn http_trigger(check: &mut Check<'_>, trigger: &HttpTrigger) {
    let spec = &trigger.spec;
    path(check, if spec.is_prefix() { "spec.prefix" } else { "spec.relativeurl" }, spec.path());
    check.that(spec.is_prefix() || spec.path() != "/", "spec.relativeurl", ROOT_NEEDS_PREFIX);
    check.one_of("spec.method", &spec.method, &METHODS);
    for (index, method) in spec.methods.iter().enumerate() {
        check.one_of(&format!("spec.methods[{index}]"), method, &METHODS);
    }
    if !spec.host.is_empty() {
        check.subdomain("spec.host", &spec.host);
    }
    function_ref(check, &spec.function_ref, &["name", "function-weights", "workflow"]);
    let ingress = &spec.ingress_config;
    if !["", "*"].contains(&ingress.host.as_str()) {
        check.subdomain("spec.ingressconfig.host", ingress.host.strip_prefix("*.").unwrap_or(&ingress.host));
    }
    let holds = ingress.path.is_empty() || ingress.path.starts_with('/');
    check.that(holds, "spec.ingressconfig.path", "must start with '/'");
    route_config(check, &spec.route_config);
    if let Some(config) = &spec.cors_config {
        cors(check, config);
    }
    check.one_of("spec.invocationMode", &spec.invocation_mode, &["async"]);
    if !spec.access_policy.is_empty() {
        check.subdomain("spec.accessPolicy", &spec.access_policy);
    }
    no_misplaced_policy(check, trigger);
}

/// Other unknown fields are kept and ignored, but this one would leave the route open.
fn no_misplaced_policy(check: &mut Check<'_>, trigger: &HttpTrigger) {
    let spec = &trigger.spec;
    for (object, unknown) in
        [("", &trigger.extra), ("spec.", &spec.extra), ("spec.functionref.", &spec.function_ref.extra)]
    {
        for key in unknown.keys() {
            let name = key.to_ascii_lowercase();
            if name.starts_with("acces") || ["auth", "policy"].contains(&name.as_str()) {
                check.fail(&format!("{object}{key}"), "would leave the route open; write spec.accessPolicy");
            }
        }
    }
}

fn path(check: &mut Check<'_>, field: &str, path: &str) {
    if path.is_empty() {
        check.fail(field, "is required, unless spec.prefix is set");
    } else if let Err(error) = router_core::Template::parse(path) {
        check.fail(field, error.to_string());
    } else if RESERVED_PATHS.contains(&path) || is_under_reserved_prefix(path) {
        check.fail(field, format!("{path:?} is reserved for the router"));
    } else {
        check.that(path.split('/').all(|segment| segment != ".."), field, "must not have a '..' segment");
    }
}

fn is_under_reserved_prefix(path: &str) -> bool {
    let folder = format!("{path}/");
    folder.starts_with("/fission-function/") || folder.starts_with("/_fissile/invocations/")
}

fn route_config(check: &mut Check<'_>, config: &Value) {
    pod::object(check, "spec.routeConfig", config);
    if config.as_object().is_none_or(serde_json::Map::is_empty) {
        return;
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let provider = text(&config["provider"]);
    check.required("spec.routeConfig.provider", &provider);
    check.one_of("spec.routeConfig.provider", &provider, &["ingress", "gateway"]);
    if provider == "gateway" {
        let field = "spec.routeConfig.gateway.parentRefs";
        let parents = &config["gateway"]["parentRefs"];
        check.that(!parents[0].is_null(), field, "is required for the gateway provider");
        for (index, parent) in pod::items(parents) {
            check.required(&format!("{field}[{index}].name"), &text(&parent["name"]));
        }
        let holds = config["tls"].is_null() || config["tls"] == "";
        check.that(holds, "spec.routeConfig.tls", "belongs on the Gateway, not on its route");
    }
}

fn cors(check: &mut Check<'_>, config: &CorsConfig) {
    for (index, origin) in config.allow_origins.iter().enumerate() {
        let field = format!("spec.corsConfig.allowOrigins[{index}]");
        if origin == "*" {
            check.that(!config.allow_credentials, &field, "can't be '*' with allowCredentials");
        } else {
            check.that(is_origin(origin), &field, "must be scheme://host[:port] or '*'");
        }
    }
    for (key, names) in [
        ("allowMethods", &config.allow_methods),
        ("allowHeaders", &config.allow_headers),
        ("exposeHeaders", &config.expose_headers),
    ] {
        for (index, name) in names.iter().enumerate() {
            let is_token = http::HeaderName::from_bytes(name.as_bytes()).is_ok();
            check.that(is_token, &format!("spec.corsConfig.{key}[{index}]"), "must be one HTTP token");
        }
    }
    check.duration("spec.corsConfig.maxAge", &config.max_age);
}

fn is_origin(text: &str) -> bool {
    let is_bare = text.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?', '#', '@']));
    is_bare && text.parse::<http::Uri>().is_ok_and(|uri| uri.host().is_some_and(|host| !host.is_empty()))
}
