//! A simulated machine around the real catalog and strategy: routers, callers, and a backend whose
//! starts and requests share a few cores.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fissile_feed_log::{Epoch, FeedLog, Follower, Interest, RouterId};
use fissile_protocol::feed::{self, Report, Subscription};
use fissile_resources::{
    Archive, Environment, Event as WatchEvent, Function, FunctionRevision, Package, Resource,
};
use jiff::Timestamp;
use prost::Message;
use tokio::time::Instant;

use super::ms;
use super::router::Router;
use crate::catalog::{Catalog, Now, Update};
use crate::event::Event;
use crate::ids::InstanceId;
use crate::strategy::{Command, Strategy};
use crate::{Endpoint, EnvironmentPlan, Fault, FunctionState, HostId, Name, Reason, Status, Workload};

pub(super) const MAX_STARTS: usize = 8;
const START_PARALLELISM: usize = 2;
const LOAD_CPU: Duration = ms(4);
pub(super) const SLOW_LOAD: Duration = ms(3000);
const STOP_TIME: Duration = ms(2);
const STEP: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) function: &'static str,
    pub(super) router: &'static str,
    pub(super) cpu: Duration,
    pub(super) sleep: Duration,
    /// Whether its caller sends it again as soon as it is answered.
    pub(super) repeat: bool,
    pub(super) sent: Duration,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) request: Request,
    pub(super) waited: Duration,
    /// The endpoint, or why there was none.
    pub(super) outcome: Result<String, String>,
}

pub(super) struct LoadedEndpoint {
    pub(super) host: HostId,
    pub(super) workload: Arc<Workload>,
}

/// An update on its way to a router.
struct UpdateInTransit {
    arrives: Duration,
    router: RouterId,
    epoch: Epoch,
    update: feed::Update,
}

enum Job {
    /// A call to the backend, with the event that is its result.
    Backend(Box<Event>),
    Request {
        request: Request,
        endpoint: String,
        began: Duration,
    },
}

/// Computes, then sleeps, then ends.
struct Task {
    cpu: Duration,
    sleep: Duration,
    job: Job,
}

pub(super) struct World {
    origin: Instant,
    pub(super) now: Duration,
    pub(super) strategy: Strategy,
    pub(super) catalog: Catalog,
    feed: FeedLog,
    followers: BTreeMap<RouterId, Follower>,
    /// How long changes take to reach the routers.
    pub(super) lag: Duration,
    in_transit: VecDeque<UpdateInTransit>,
    pub(super) routers: BTreeMap<RouterId, Router>,
    tasks: Vec<Task>,
    pub(super) cores: f64,
    /// Makes the machine's speed wander, and now and then freeze.
    pub(super) noise: Option<fastrand::Rng>,
    speed: f64,
    pub(super) install_time: Duration,
    pub(super) install_result: Result<(), Fault>,
    pub(super) start_result: Result<(), Fault>,
    /// The CPU that a start takes: a new interpreter's by default.
    pub(super) start_cpu: Duration,
    /// Starts beyond this many hosts wait for room, as on a full cluster.
    pub(super) pod_limit: usize,
    unschedulable: VecDeque<HostId>,
    pub(super) failing_loads: usize,
    pub(super) environments: BTreeMap<Name, Arc<EnvironmentPlan>>,
    pub(super) hosts: BTreeSet<HostId>,
    pub(super) endpoints: BTreeMap<String, LoadedEndpoint>,
    pub(super) starts: usize,
    pub(super) loads: usize,
    pub(super) peak_starting: usize,
    pub(super) peak_hosts: usize,
    /// The most requests that were ever running in one instance.
    pub(super) peak_requests_per_instance: usize,
    /// The most that were ever running in all of them together.
    pub(super) peak_requests: usize,
    pub(super) answers: Vec<Answer>,
    pub(super) statuses: Vec<Status>,
}

impl World {
    /// Has the router `a`, the environment `env` with a full pool of 3, and the function `f`.
    pub(super) fn new(edit: impl FnOnce(&mut Function)) -> Self {
        let mut world = Self::empty();
        world.environment("env", |_| {});
        world.function("f", edit);
        world.run(ms(1000));
        world
    }

    pub(super) fn empty() -> Self {
        let origin = Instant::now();
        let mut world = Self {
            origin,
            now: Duration::ZERO,
            strategy: Strategy::new(origin, MAX_STARTS, START_PARALLELISM),
            catalog: Catalog::default(),
            feed: FeedLog::new("secret"),
            followers: BTreeMap::new(),
            lag: Duration::ZERO,
            in_transit: VecDeque::new(),
            routers: BTreeMap::new(),
            tasks: Vec::new(),
            cores: 2.0,
            noise: None,
            speed: 1.0,
            install_time: Duration::ZERO,
            install_result: Ok(()),
            start_result: Ok(()),
            start_cpu: ms(200),
            pod_limit: usize::MAX,
            unschedulable: VecDeque::new(),
            failing_loads: 0,
            environments: BTreeMap::new(),
            hosts: BTreeSet::new(),
            endpoints: BTreeMap::new(),
            starts: 0,
            loads: 0,
            peak_starting: 0,
            peak_hosts: 0,
            peak_requests_per_instance: 0,
            peak_requests: 0,
            answers: Vec::new(),
            statuses: Vec::new(),
        };
        world.join("a");
        world.package("one");
        world
    }

    pub(super) fn update(&mut self, update: Update) {
        self.catalog.apply(update);
        self.flush_catalog();
    }

    fn flush_catalog(&mut self) {
        let calendar = Timestamp::UNIX_EPOCH + self.now;
        self.catalog.set_time(Now { instant: self.origin + self.now, calendar });
        for event in self.catalog.flush() {
            self.apply(event);
        }
    }

    pub(super) fn environment(&mut self, name: &str, edit: impl FnOnce(&mut Environment)) {
        let mut environment = Environment::named("default", name);
        environment.spec.version = 3;
        environment.spec.pool_size = 3;
        edit(&mut environment);
        self.update(Update::Environment(WatchEvent::Applied(Arc::new(environment))));
    }

    pub(super) fn function(&mut self, name: &str, edit: impl FnOnce(&mut Function)) {
        let mut function = Function::named("default", name);
        function.spec.environment.name = "env".into();
        function.spec.package.package_ref.name = "code".into();
        edit(&mut function);
        self.update(Update::Function(WatchEvent::Applied(Arc::new(function))));
    }

    /// Sets the code of every function. The code `broken` fails to load, and `slow` takes [`SLOW_LOAD`].
    pub(super) fn package(&mut self, code: &str) {
        let mut package = Package::named("default", "code");
        package.spec.deployment = Archive::from_literal(code.as_bytes());
        self.update(Update::Package(WatchEvent::Applied(Arc::new(package))));
    }

    /// Replaces the daemon with one that knows only the revisions that were recorded. Every host ends.
    pub(super) fn restart(&mut self) {
        let newest = self.revisions().pop().unwrap();
        *self = Self::empty();
        self.update(Update::StoredRevision(Box::new(newest)));
        self.environment("env", |_| {});
    }

    /// The last record of each revision, oldest first.
    pub(super) fn revisions(&self) -> Vec<FunctionRevision> {
        let mut by_sequence = BTreeMap::new();
        for status in &self.statuses {
            if let Status::Revision(record) = status {
                by_sequence.insert(record.spec.sequence, FunctionRevision::clone(record));
            }
        }
        by_sequence.into_values().collect()
    }

    /// The last state that was reported of `f`.
    pub(super) fn state(&self) -> FunctionState {
        let of_f = |status: &Status| match status {
            Status::Function(name, state) | Status::Instances(name, state) if &*name.name == "f" => {
                Some(state.clone())
            }
            _ => None,
        };
        self.statuses.iter().rev().find_map(of_f).unwrap()
    }

    pub(super) fn code_of(&self, endpoint: &str) -> String {
        let archive = &self.endpoints[endpoint].workload.package.spec.deployment;
        String::from_utf8(archive.literal_bytes().unwrap()).unwrap()
    }

    pub(super) fn apply(&mut self, event: Event) {
        self.strategy.apply(self.origin + self.now, event);
    }

    pub(super) fn join(&mut self, router: &str) {
        self.join_with(router, &Subscription::default());
    }

    pub(super) fn join_with(&mut self, router: &str, subscription: &Subscription) {
        self.decide();
        let router = RouterId::from(router);
        let interest = Interest::from(subscription);
        let with_endpoints: Vec<Name> =
            subscription.functions_with_endpoints.iter().map(Name::from).collect();
        let own_changes =
            self.strategy.connect_router(self.origin + self.now, &router, &interest, &with_endpoints);
        self.followers.insert(router.clone(), self.feed.follow(router.clone(), &interest, None, own_changes));
        self.routers.entry(router).or_default();
        self.send_updates();
    }

    /// Ends a router, and its requests with it.
    pub(super) fn kill(&mut self, router: &str) {
        self.routers.remove(router);
        self.followers.remove(router);
        self.tasks
            .retain(|task| !matches!(&task.job, Job::Request { request, .. } if request.router == router));
        self.apply(Event::RouterLost(router.into()));
    }

    pub(super) fn router(&mut self, router: &str) -> &mut Router {
        self.routers.get_mut(router).unwrap()
    }

    pub(super) fn send(&mut self, count: usize, request: &Request) {
        let request = Request { sent: self.now, ..request.clone() };
        self.router(request.router).queue(request.function).held.extend(vec![request; count]);
    }

    /// The instances of a function that take requests.
    pub(super) fn serving(&self, function: &str) -> u32 {
        self.strategy.functions[&Name::new("default", function)].instances.serving_count()
    }

    pub(super) fn is_stopped(&self, endpoint: &str) -> bool {
        self.endpoints.get(endpoint).is_none_or(|loaded| !self.hosts.contains(&loaded.host))
    }

    pub(super) fn peak_requests_per_instance_and_in_all(&self) -> (usize, usize) {
        (self.peak_requests_per_instance, self.peak_requests)
    }

    pub(super) fn run(&mut self, time: Duration) {
        for _ in 0..time.as_millis() {
            self.step();
        }
    }

    /// Runs until there are this many answers in all, and returns how long that took.
    pub(super) fn run_until_answered(&mut self, count: usize) -> Duration {
        let began = self.now;
        while self.answers.len() < count {
            assert!(self.now - began < ms(120_000), "only {} of {count} were answered", self.answers.len());
            self.step();
        }
        self.now - began
    }

    /// Jumps ahead, for times when nothing is running.
    pub(super) fn skip(&mut self, time: Duration) {
        self.run(ms(600));
        self.now += time;
        self.run(ms(10));
    }

    fn step(&mut self) {
        let routers: Vec<RouterId> = self.routers.keys().cloned().collect();
        for router in routers {
            self.run_router(router);
        }
        self.now += STEP;
        self.run_tasks();
        self.decide();
    }

    /// Lets a router dispatch the requests that it can, and report.
    fn run_router(&mut self, router: RouterId) {
        let now = self.now;
        for (request, outcome) in self.router(&router).dispatch(now) {
            match outcome {
                Ok(endpoint) => self.start_request(request, endpoint),
                Err(_) => self.answers.push(Answer { waited: now - request.sent, request, outcome }),
            }
        }

        let report = self.router(&router).report(now);
        if report != Report::default() {
            let applied_epoch = self.router(&router).applied_epoch;
            self.apply(Event::Report { router, applied_epoch, report });
        }
    }

    fn start_request(&mut self, request: Request, endpoint: String) {
        assert!(self.hosts.contains(&self.endpoints[&endpoint].host), "a request went to a stopped host");
        let Request { cpu, sleep, .. } = request;
        let job = Job::Request { request, endpoint: endpoint.clone(), began: self.now };
        self.tasks.push(Task { cpu, sleep, job });

        let in_this_instance = self.endpoints_of_requests().filter(|other| **other == endpoint).count();
        self.peak_requests_per_instance = self.peak_requests_per_instance.max(in_this_instance);
        self.peak_requests = self.peak_requests.max(self.endpoints_of_requests().count());
    }

    /// The endpoint of each request that is running.
    fn endpoints_of_requests(&self) -> impl Iterator<Item = &String> {
        self.tasks.iter().filter_map(|task| match &task.job {
            Job::Request { endpoint, .. } => Some(endpoint),
            Job::Backend(_) => None,
        })
    }

    /// Moves every task on by one step. Those that compute share the cores.
    fn run_tasks(&mut self) {
        if let Some(noise) = &mut self.noise
            && self.now.as_millis().is_multiple_of(60)
        {
            let is_frozen = noise.u8(..6) == 0;
            self.speed = if is_frozen { 0.0 } else { 0.2 + 0.8 * noise.f64() };
        }

        let computing = self.tasks.iter().filter(|task| !task.cpu.is_zero()).count() as f64;
        let cpu_share = STEP.mul_f64((self.cores / computing).min(1.0) * self.speed);
        for task in &mut self.tasks {
            if task.cpu.is_zero() {
                task.sleep = task.sleep.saturating_sub(STEP);
            } else {
                task.cpu = task.cpu.saturating_sub(cpu_share);
            }
        }

        let ended: Vec<Task> =
            self.tasks.extract_if(.., |task| task.cpu.is_zero() && task.sleep.is_zero()).collect();
        for task in ended {
            match task.job {
                Job::Backend(event) => self.apply(*event),
                Job::Request { request, endpoint, began } => self.finish_request(request, endpoint, began),
            }
        }
    }

    fn finish_request(&mut self, request: Request, endpoint: String, began: Duration) {
        let busy = self.now - began;
        self.router(request.router).complete(request.function, &endpoint, busy);
        if request.repeat {
            self.send(1, &request);
        }
        self.answers.push(Answer { waited: began - request.sent, request, outcome: Ok(endpoint) });
    }

    fn decide(&mut self) {
        let outbox = self.strategy.decide(self.origin + self.now);
        for serving in outbox.revisions {
            let record = self.catalog.set_serving(serving);
            self.statuses.extend(record.map(Box::new).map(Status::Revision));
        }
        self.flush_catalog();
        self.statuses.extend(outbox.statuses);
        self.feed.publish(outbox.changes, Some(outbox.epoch));
        self.send_updates();
        for command in outbox.commands {
            self.run_command(command);
        }
    }

    /// Sends what the feed has for each router, and applies what has arrived.
    fn send_updates(&mut self) {
        let arrives = self.now + self.lag;
        for (router, follower) in &mut self.followers {
            while follower.has_changes() {
                let update = Message::decode(&follower.next_update().unwrap().encode_to_vec()[..]).unwrap();
                self.in_transit.push_back(UpdateInTransit {
                    arrives,
                    router: router.clone(),
                    epoch: follower.epoch(),
                    update,
                });
            }
        }

        while let Some(sent) = self.in_transit.pop_front_if(|sent| sent.arrives <= self.now) {
            let Some(router) = self.routers.get_mut(&sent.router) else { continue };
            router.applied_epoch = sent.epoch;
            for change in sent.update.changes {
                router.apply(change);
            }
        }
    }

    fn run_command(&mut self, command: Command) {
        match command {
            Command::PrepareEnvironment(plan) => {
                self.environments.insert(plan.name.clone(), plan.clone());
                let result = self.install_result.clone();
                let event = Event::EnvironmentPrepared {
                    name: plan.name.clone(),
                    fingerprint: plan.fingerprint,
                    result,
                };
                self.start_backend_task(Duration::ZERO, self.install_time, event);
            }
            Command::StartHost { host, .. } => self.start_host(host),
            Command::StopHost { host } => self.stop_host(host),
            Command::Load { host, instance, workload, .. } => self.load(host, instance, workload),
            Command::Unload { endpoint, .. } => assert!(self.endpoints.remove(&endpoint.id).is_some()),
            Command::RemoveEnvironment(name) => _ = self.environments.remove(&name),
            Command::PrepareWorkload(_) | Command::RemoveFunction(_) => {}
        }
    }

    fn start_backend_task(&mut self, cpu: Duration, sleep: Duration, result: Event) {
        self.tasks.push(Task { cpu, sleep, job: Job::Backend(Box::new(result)) });
    }

    fn start_host(&mut self, host: HostId) {
        if self.hosts.len() >= self.pod_limit {
            self.unschedulable.push_back(host);
            self.apply(Event::HostLacksRoom { host, by_quota: false });
            return;
        }

        self.starts += 1;
        self.hosts.insert(host);
        let event = Event::HostStarted { host, result: self.start_result.clone() };
        self.start_backend_task(self.start_cpu, Duration::ZERO, event);

        let is_start =
            |job: &Job| matches!(job, Job::Backend(event) if matches!(**event, Event::HostStarted { .. }));
        let starting = self.tasks.iter().filter(|task| is_start(&task.job)).count();
        self.peak_starting = self.peak_starting.max(starting);
        self.peak_hosts = self.peak_hosts.max(self.hosts.len());
    }

    fn stop_host(&mut self, host: HostId) {
        let is_idle = self.endpoints_of_requests().all(|endpoint| self.endpoints[endpoint].host != host);
        assert!(is_idle, "a host was stopped during a request");

        self.unschedulable.retain(|waiting| *waiting != host);
        if self.hosts.remove(&host)
            && let Some(next) = self.unschedulable.pop_front()
        {
            self.hosts.insert(next);
            self.start_backend_task(
                self.start_cpu,
                Duration::ZERO,
                Event::HostStarted { host: next, result: Ok(()) },
            );
        }
        self.start_backend_task(Duration::ZERO, STOP_TIME, Event::HostStopped { host });
    }

    fn load(&mut self, host: HostId, instance: InstanceId, workload: Arc<Workload>) {
        self.loads += 1;
        let id = format!("endpoint-{}", self.loads);
        let function = workload.name.clone();
        self.endpoints.insert(id.clone(), LoadedEndpoint { host, workload });

        let fails = self.failing_loads > 0 || self.code_of(&id) == "broken";
        self.failing_loads = self.failing_loads.saturating_sub(1);
        let sleep = if self.code_of(&id) == "slow" { SLOW_LOAD } else { Duration::ZERO };
        let result = if fails {
            Err(Fault::new(Reason::SpecializationFailed, "SyntaxError"))
        } else {
            Ok(Endpoint::new(id, ""))
        };
        self.start_backend_task(LOAD_CPU, sleep, Event::Loaded { host, function, instance, result });
    }
}
