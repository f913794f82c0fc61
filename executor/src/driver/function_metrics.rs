//! Each function's metrics. A series lasts as long as its handle, so these go with their function.

use std::collections::HashMap;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::strategy::MetricEvent;
use crate::{Name, Status};

#[derive(Default)]
pub(super) struct FunctionMetrics {
    by_function: HashMap<Name, MetricHandles>,
}

/// Each is made when first needed, so a function that has never run has no series.
#[derive(Default)]
struct MetricHandles {
    instances: Option<Gauge>,
    cold_starts: Option<Counter>,
    failed_starts: Option<Counter>,
    lifetimes: Option<Histogram>,
}

impl FunctionMetrics {
    pub(super) fn on_status(&mut self, status: &Status) {
        match status {
            Status::Function(name, state) | Status::Instances(name, state) => {
                let handles = self.by_function.entry(name.clone()).or_default();
                let has_ever_run = state.instances > 0 || handles.instances.is_some();
                if has_ever_run {
                    let register = || gauge!("fissile_function_instances", &labels(name));
                    handles.instances.get_or_insert_with(register).set(state.instances);
                }
            }
            Status::Removed(name) => _ = self.by_function.remove(name),
            Status::ColdStart(_) | Status::Revision(_) | Status::Alias(..) | Status::Environment(..) => {}
        }
    }

    pub(super) fn record(&mut self, event: &MetricEvent) {
        let name = event.function();
        // The instances of a deleted function end after it, and must not bring its series back.
        let Some(handles) = self.by_function.get_mut(name) else { return };

        match event {
            MetricEvent::ColdStart { .. } => {
                let register = || counter!("fission_function_cold_starts_total", &labels(name));
                handles.cold_starts.get_or_insert_with(register).increment(1);
            }
            MetricEvent::FailedStart { .. } => {
                let register = || counter!("fission_function_cold_start_errors_total", &labels(name));
                handles.failed_starts.get_or_insert_with(register).increment(1);
            }
            MetricEvent::InstanceEnded { lifetime, .. } => {
                let register = || histogram!("fission_function_running_seconds", &labels(name));
                handles.lifetimes.get_or_insert_with(register).record(*lifetime);
            }
        }
    }
}

fn labels(name: &Name) -> Vec<(&'static str, String)> {
    let function = name.unqualified();
    let mut labels = vec![
        ("function_name", function.name.to_string()),
        ("function_namespace", function.namespace.to_string()),
    ];
    labels.extend(name.qualifier().map(|version| ("function_version", version.to_owned())));
    labels
}
