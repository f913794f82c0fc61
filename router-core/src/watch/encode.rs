//! Turns a router's reports into the feed's messages.

use fissile_protocol::feed;

use crate::{
    control::report::{EndpointLoad, LatencyBucket, Load, Report, RouteCalls},
    shared::function_name::FunctionName,
};

/// The most items in each of a message's lists. It keeps messages well under gRPC's usual limit of 4 MiB.
const ITEMS_PER_MESSAGE: usize = 1000;

/// One message, even for an empty report, or several for a large one.
pub(super) fn report(report: Report, last_applied: u64) -> Vec<feed::Report> {
    let mut loads = report.loads.into_iter().map(load);
    let mut drained = report.drained.into_iter();
    let mut yielded = report.yielded.into_iter().map(|(id, slots)| feed::Yielded { id, slots });
    let mut calls = report.calls.into_iter().map(route_calls);

    let longest_list = loads.len().max(drained.len()).max(yielded.len()).max(calls.len());
    let message_count = longest_list.div_ceil(ITEMS_PER_MESSAGE).max(1);

    let mut messages = Vec::with_capacity(message_count);
    for _ in 0..message_count {
        messages.push(feed::Report {
            router: String::new(),
            subscription: None,
            applied: last_applied,
            loads: loads.by_ref().take(ITEMS_PER_MESSAGE).collect(),
            drained: drained.by_ref().take(ITEMS_PER_MESSAGE).collect(),
            yielded: yielded.by_ref().take(ITEMS_PER_MESSAGE).collect(),
            calls: calls.by_ref().take(ITEMS_PER_MESSAGE).collect(),
        });
    }
    messages
}

pub(super) fn function_name(name: &FunctionName) -> feed::FunctionName {
    feed::FunctionName { namespace: name.namespace().into(), name: name.name().into() }
}

fn load(load: Load) -> feed::Load {
    feed::Load {
        function: Some(function_name(&load.function)),
        held: load.held,
        oldest_wait_micros: load.oldest_wait.as_micros() as u64,
        interval_micros: load.interval.as_micros() as u64,
        endpoints: load.endpoints.into_iter().map(endpoint_load).collect(),
        errors: load.errors,
        busy_micros: load.busy.as_micros() as u64,
    }
}

fn endpoint_load(endpoint: EndpointLoad) -> feed::EndpointLoad {
    feed::EndpointLoad {
        id: endpoint.id,
        running: endpoint.running,
        tunnels: endpoint.tunnels,
        completed: endpoint.completed,
        connect_failures: endpoint.connect_failures,
        timeouts: endpoint.timeouts,
        stuck: endpoint.stuck,
        declined: endpoint.declined,
        streams: endpoint.streams,
    }
}

fn route_calls(calls: RouteCalls) -> feed::RouteCalls {
    feed::RouteCalls {
        route: calls.route,
        function: Some(function_name(&calls.function)),
        calls: calls.calls,
        errors: calls.errors,
        failures: Some(calls.failures),
        latencies: calls.latencies.into_iter().map(latency_bucket).collect(),
    }
}

fn latency_bucket(bucket: LatencyBucket) -> feed::LatencyBucket {
    feed::LatencyBucket { from_micros: bucket.from.as_micros() as u64, calls: bucket.calls }
}
