//! A model of a router, which keeps to what `feed.proto` says of one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fissile_feed_log::Epoch;
use fissile_protocol::feed::{
    Change, Endpoint, EndpointLoad, FunctionName, Load, Report, Yielded, change::Kind,
};

use super::ms;
use super::world::Request;

pub(super) struct EndpointModel {
    /// What the router was last told of it.
    pub(super) announced: Endpoint,
    pub(super) load: EndpointLoad,
    pub(super) closed: bool,
    /// Whether its slots have been lowered, and the router has yet to acknowledge that.
    yielding: bool,
}

#[derive(Default)]
pub(super) struct FunctionQueue {
    pub(super) held: VecDeque<Request>,
    pub(super) failure: Option<String>,
    endpoints: Vec<EndpointModel>,
    /// The time of the requests that have completed since the last report.
    busy: Duration,
    /// Whether a request has had to wait since the last report.
    has_queued: bool,
    /// Whether reports are at their quickest pace, because requests keep having to wait.
    is_reporting_quickly: bool,
    next_report: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Router {
    pub(super) functions: BTreeMap<String, FunctionQueue>,
    /// Each alias's versions and their weights.
    pub(super) aliases: BTreeMap<String, Vec<(String, u32)>>,
    pub(super) applied_epoch: Epoch,
    /// The endpoints that it was told to drain, and didn't know.
    unknown_drains: Vec<String>,
}

impl Router {
    pub(super) fn queue(&mut self, function: &str) -> &mut FunctionQueue {
        self.functions.entry(function.to_owned()).or_default()
    }

    pub(super) fn endpoint(&mut self, id: &str) -> Option<&mut EndpointModel> {
        let mut endpoints = self.functions.values_mut().flat_map(|queue| &mut queue.endpoints);
        endpoints.find(|endpoint| endpoint.announced.id == id)
    }

    pub(super) fn apply(&mut self, change: Change) {
        match change.kind.unwrap() {
            Kind::PutEndpoint(announced) => self.put_endpoint(announced),
            Kind::DrainEndpoint(id) => match self.endpoint(&id) {
                Some(endpoint) => endpoint.closed = true,
                None => self.unknown_drains.push(id),
            },
            Kind::SetAvailability(availability) => {
                let queue = self.queue(&availability.function.unwrap().name);
                queue.failure = availability.failure.map(|failure| failure.message);
            }
            Kind::PutAlias(alias) => {
                let targets =
                    alias.targets.into_iter().map(|target| (target.function.unwrap().name, target.weight));
                self.aliases.insert(alias.name.unwrap().name, targets.collect());
            }
            Kind::RemoveAlias(name) => _ = self.aliases.remove(&name.name),
            Kind::CloseStreams(id) => {
                let load = &mut self.endpoint(&id).unwrap().load;
                load.tunnels = 0;
                load.streams = 0;
            }
            _ => {}
        }
    }

    fn put_endpoint(&mut self, announced: Endpoint) {
        if let Some(endpoint) = self.endpoint(&announced.id) {
            endpoint.yielding |= announced.slots < endpoint.announced.slots;
            endpoint.announced = announced;
            endpoint.closed = false;
            return;
        }

        let load = EndpointLoad { id: announced.id.clone(), ..Default::default() };
        let queue = self.queue(&announced.function.as_ref().unwrap().name);
        queue.endpoints.push(EndpointModel { announced, load, closed: false, yielding: false });
    }

    /// Takes from the queues the requests that get an endpoint, or fail.
    pub(super) fn dispatch(&mut self, now: Duration) -> Vec<(Request, Result<String, String>)> {
        let mut outcomes = Vec::new();
        for queue in self.functions.values_mut() {
            while !queue.held.is_empty() {
                let outcome = match (queue.lease(now), &queue.failure) {
                    (Some(endpoint_id), _) => Ok(endpoint_id),
                    (None, Some(failure)) => Err(failure.clone()),
                    (None, None) => break,
                };
                outcomes.push((queue.held.pop_front().unwrap(), outcome));
            }

            queue.has_queued |= queue.held.back().is_some_and(|request| request.sent == now);
            if queue.has_queued && !queue.is_reporting_quickly {
                queue.next_report = Some(now);
            }
        }
        outcomes
    }

    pub(super) fn complete(&mut self, function: &str, id: &str, busy: Duration) {
        self.queue(function).busy += busy;
        let load = &mut self.endpoint(id).unwrap().load;
        load.running -= 1;
        load.completed += 1;
    }

    pub(super) fn report(&mut self, now: Duration) -> Report {
        let mut report = Report { drained: std::mem::take(&mut self.unknown_drains), ..Default::default() };
        for (name, queue) in &mut self.functions {
            if queue.next_report.is_some_and(|due| due <= now) {
                report.loads.push(queue.measure(name, now));
            }

            for endpoint in &mut queue.endpoints {
                let Endpoint { id, slots, .. } = &endpoint.announced;
                if endpoint.yielding && endpoint.load.running <= *slots {
                    endpoint.yielding = false;
                    report.yielded.push(Yielded { id: id.clone(), slots: *slots });
                }
            }

            let drained = queue.endpoints.extract_if(.., |endpoint| {
                endpoint.closed && endpoint.load.running + endpoint.load.streams == 0
            });
            report.drained.extend(drained.map(|endpoint| endpoint.announced.id));
        }
        report
    }
}

impl FunctionQueue {
    /// Takes the first free slot, and returns the id of its endpoint.
    fn lease(&mut self, now: Duration) -> Option<String> {
        let mut open = self.endpoints.iter_mut().filter(|endpoint| !endpoint.closed);
        let endpoint = open.find(|endpoint| endpoint.load.running < endpoint.announced.slots)?;
        endpoint.load.running += 1;
        endpoint.closed = endpoint.announced.single_use;
        self.next_report.get_or_insert(now);
        Some(endpoint.announced.id.clone())
    }

    fn measure(&mut self, name: &str, now: Duration) -> Load {
        let mut endpoints = Vec::new();
        for EndpointModel { load, .. } in &mut self.endpoints {
            let failures = load.timeouts + load.stuck + load.connect_failures;
            if load.running + load.completed + load.tunnels + failures > 0 {
                endpoints.push(load.clone());
            }
            load.completed = 0;
            load.timeouts = 0;
            load.stuck = 0;
        }

        let held = self.held.len() as u32;
        let is_queue_moving = held > 0 && endpoints.iter().any(|load| load.completed > 0);
        self.is_reporting_quickly = std::mem::take(&mut self.has_queued) || is_queue_moving;
        let has_active_endpoint = !endpoints.is_empty();
        self.next_report = match (self.is_reporting_quickly, held > 0, has_active_endpoint) {
            (true, _, _) => Some(now + ms(10)),
            (false, true, true) => Some(now + ms(20)),
            (false, true, false) => Some(now + ms(100)),
            (false, false, true) => Some(now + ms(250)),
            (false, false, false) => None,
        };

        Load {
            function: Some(FunctionName { namespace: "default".into(), name: name.into() }),
            held,
            endpoints,
            busy_micros: std::mem::take(&mut self.busy).as_micros() as u64,
            ..Default::default()
        }
    }
}
