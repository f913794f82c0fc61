//! The handles of Fission's request metrics.
//!
//! Labels are resolved once for each route, method and status, so that a request only follows
//! pointers to its handles.

use std::fmt;

use http::Method;
use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use once_cell::race::OnceBox;

use super::{
    function_name::FunctionName,
    method::{METHODS, method_index},
};

/// The handles of one target of one route.
#[derive(Default)]
pub(crate) struct RouteMetrics {
    by_method: HandleCache<MethodMetrics>,
}

/// The handles of one target and method.
pub(crate) struct MethodMetrics {
    /// `path` and `method`.
    labels: Vec<Label>,
    pub(crate) in_flight: Gauge,
    pub(crate) duration: Histogram,
    by_status: HandleCache<StatusMetrics>,
}

/// The handles of one target, method and status.
pub(crate) struct StatusMetrics {
    pub(crate) requests: Counter,
    /// `None` for requests that matched no route, or a workflow's.
    pub(crate) function: Option<FunctionMetrics>,
}

/// The handles that also have a function's labels.
pub(crate) struct FunctionMetrics {
    pub(crate) calls: Counter,
    /// `None` for a status below 400.
    pub(crate) errors: Option<Counter>,
    pub(crate) overhead: Histogram,
}

impl RouteMetrics {
    pub(crate) fn for_method(&self, template: &str, method: &Method) -> &MethodMetrics {
        let index = method_index(method.as_str());
        self.by_method.get_or_insert(index as u16, || {
            // Callers choose the method, so unknown ones share a label.
            let method = METHODS.get(index).copied().unwrap_or("OTHER");
            let labels = vec![Label::new("path", template.to_owned()), Label::new("method", method)];
            MethodMetrics {
                in_flight: gauge!("http_requests_in_flight", labels.clone()),
                duration: histogram!("http_requests_duration_seconds", labels.clone()),
                by_status: HandleCache::default(),
                labels,
            }
        })
    }
}

impl MethodMetrics {
    pub(crate) fn for_status(&self, status: u16, function: Option<&FunctionName>) -> &StatusMetrics {
        self.by_status.get_or_insert(status, || {
            let mut labels = self.labels.clone();
            labels.push(Label::new("code", status.to_string()));
            StatusMetrics {
                function: function.map(|function| FunctionMetrics::new(function, status, &labels)),
                requests: counter!("http_requests_total", labels),
            }
        })
    }
}

impl FunctionMetrics {
    fn new(function: &FunctionName, status: u16, request_labels: &[Label]) -> Self {
        let mut labels = function_labels(function);
        labels.extend_from_slice(request_labels);
        Self {
            calls: counter!("fission_function_calls_total", labels.clone()),
            errors: (status >= 400).then(|| counter!("fission_function_errors_total", labels.clone())),
            overhead: histogram!("fission_function_overhead_seconds", labels),
        }
    }
}

/// The labels by which the router's metrics name a function.
pub fn function_labels(function: &FunctionName) -> Vec<Label> {
    let mut labels = vec![
        Label::new("function_namespace", function.namespace().to_owned()),
        Label::new("function_name", function.unqualified_name().to_owned()),
    ];
    labels.extend(function.qualifier().map(|version| Label::new("function_version", version.to_owned())));
    labels
}

impl fmt::Debug for RouteMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteMetrics").finish_non_exhaustive()
    }
}

/// A short linked list that only grows, so it needs no lock.
struct HandleCache<T> {
    first: OnceBox<CachedHandles<T>>,
}

struct CachedHandles<T> {
    key: u16,
    handles: T,
    rest: HandleCache<T>,
}

impl<T> Default for HandleCache<T> {
    fn default() -> Self {
        Self { first: OnceBox::new() }
    }
}

impl<T> HandleCache<T> {
    fn get_or_insert(&self, key: u16, make: impl Fn() -> T) -> &T {
        let mut list = self;
        loop {
            let new_link = || Box::new(CachedHandles { key, handles: make(), rest: Self::default() });
            // If another thread appends a different key first, we get its link and walk on.
            let link = list.first.get_or_init(new_link);
            if link.key == key {
                return &link.handles;
            }
            list = &link.rest;
        }
    }
}
