//! Carries out one CanaryConfig, a step at a time.
//!
//! The split's weights and the canary's status are its whole state, so a new daemon carries on from them.
//! It has no counts from before, and watches for a full interval before it takes the next step.

use std::time::Duration;

use fissile_resources::{CanaryConfig, Error, HttpTrigger, Resource, Store};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::alias::AliasSplit;
use super::route::RouteSplit;
use super::split::{FULL_WEIGHT, Split, SplitState};
use super::status::{
    self, ABORTED, AWAITING_ALIAS, AWAITING_TRAFFIC, BOTH_UNHEALTHY, FAILED, INCONCLUSIVE, PENDING,
    PROMOTING, ROLLING_BACK, STEPPING, SUCCEEDED,
};
use super::traffic::{CanaryTraffic, RouteCounter, Sides};
use super::verdict::{Criteria, Evidence, Sample, Symptom, Verdict, judge};

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How often to look whether traffic has followed a change.
const CHANGE_POLL_PERIOD: Duration = Duration::from_millis(500);

/// Carries out the store's canaries until `stop` is cancelled.
pub(crate) async fn run(store: Store, traffic: CanaryTraffic, stop: CancellationToken) {
    fissile_triggers::supervise(&store, &stop, |config: CanaryConfig, stop| {
        let store = store.clone();
        let traffic = traffic.clone();
        async move {
            stop.run_until_cancelled(Rollout::new(&config, &store, traffic).run()).await;
        }
    })
    .await;
}

/// The rollout of one version of a CanaryConfig's spec.
struct Rollout<'a> {
    config: &'a CanaryConfig,
    store: &'a Store,
    traffic: CanaryTraffic,
    criteria: Criteria,
    counter: Option<RouteCounter>,
    /// The new side's weight in the step that `evidence` is of. `None` between steps.
    sampled_weight: Option<i64>,
    evidence: Evidence,
    /// Why the new side has failed. It is kept here in case writing it to the status fails.
    failure: Option<String>,
    /// Whether the new side has had weight. The status forgets that while the canary waits for its route.
    has_moved_traffic: bool,
}

enum NextStep {
    After(Duration),
    Finished,
}

impl<'a> Rollout<'a> {
    fn new(config: &'a CanaryConfig, store: &'a Store, traffic: CanaryTraffic) -> Self {
        let criteria = Criteria {
            minimum_calls: config.spec.effective_minimum_calls(),
            failure_threshold: config.spec.failure_threshold.max(0) as f64,
        };
        Self {
            config,
            store,
            traffic,
            criteria,
            counter: None,
            sampled_weight: None,
            evidence: Evidence::default(),
            failure: None,
            has_moved_traffic: false,
        }
    }

    async fn run(mut self) {
        loop {
            match self.step().await {
                Ok(NextStep::After(pause)) => sleep(pause).await,
                Ok(NextStep::Finished) => return,
                Err(error) => {
                    tracing::warn!(canary = self.config.name(), "can't take a step: {error}");
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    #[tracing::instrument(
        name = "reconcile_canary",
        level = "debug",
        skip_all,
        fields(namespace = self.config.namespace(), name = self.config.name())
    )]
    async fn step(&mut self) -> Result<NextStep, Error> {
        let Self { config, store, .. } = *self;
        let stored: CanaryConfig = store.get(config.namespace(), config.name()).await?;
        if !status::is_same_spec(config, &stored) || status::has_ended(&stored) {
            return Ok(NextStep::Finished);
        }

        match store.find::<HttpTrigger>(config.namespace(), &config.spec.trigger).await? {
            Some(trigger) if !trigger.spec.function_ref.alias.is_empty() => {
                let split = AliasSplit::read(store, config, &trigger.spec.function_ref).await?;
                self.step_split(&split, &stored).await
            }
            trigger => self.step_split(&RouteSplit { store, config, trigger }, &stored).await,
        }
    }

    async fn step_split(&mut self, split: &impl Split, stored: &CanaryConfig) -> Result<NextStep, Error> {
        if let Some(cause) = status::message_if_reason(stored, ROLLING_BACK).or_else(|| self.failure.clone())
        {
            return self.roll_back(split, cause).await;
        }

        let is_promoting = status::message_if_reason(stored, PROMOTING).is_some();
        self.has_moved_traffic |= status::has_moved_traffic(stored);
        let weight = match split.state(is_promoting).await? {
            // Someone has taken the traffic back. A first step would send it to the new side again.
            SplitState::Serving(0) | SplitState::NewSideMissing(_) if self.has_moved_traffic => {
                let new = &self.config.spec.new_function;
                let message =
                    format!("someone has taken all traffic from {new:?}; an edit starts the canary again");
                return self.end(ABORTED, "SplitRemoved", &message).await;
            }
            SplitState::Serving(weight) => weight,
            SplitState::Promoted => {
                let message = format!("{:?} takes all the traffic", self.config.spec.new_function);
                return self.end(SUCCEEDED, "Succeeded", &message).await;
            }
            SplitState::Changing(message) => {
                // After a restart, this keeps another canary from taking the alias meanwhile.
                self.hold_route(split.sides());
                self.sampled_weight = None;
                self.write_pending(if is_promoting { PROMOTING } else { AWAITING_ALIAS }, &message).await?;
                return Ok(NextStep::After(CHANGE_POLL_PERIOD));
            }
            SplitState::Unusable(message) | SplitState::NewSideMissing(message) => {
                return self.wait_for_route("TriggerUnusable", &message).await;
            }
            SplitState::Invalid(message) => return self.end(FAILED, "AliasUnusable", &message).await,
            SplitState::NewSideBroken(cause) => return self.roll_back(split, cause).await,
        };

        if !self.hold_route(split.sides()) {
            let message =
                format!("another canary is moving the traffic of trigger {:?}", self.config.spec.trigger);
            return self.wait_for_route("TriggerBusy", &message).await;
        }
        // A side without weight gets no calls to be judged by, so the first step needs none.
        if weight == 0 {
            return self.advance(split, 0).await;
        }
        if self.sampled_weight != Some(weight) {
            return self.begin_sample(weight).await;
        }
        self.judge_sample(split, weight).await
    }

    /// Returns whether this canary has the route. Its calls are counted from then on.
    fn hold_route(&mut self, sides: Sides) -> bool {
        if self.counter.as_ref().is_none_or(|counter| counter.sides != sides) {
            // A hold for other sides must go first, since it is on the same route.
            self.release_route();
            let spec = &self.config.spec;
            let route_id = format!("{}/{}", self.config.namespace(), spec.trigger);
            self.counter = self.traffic.start_counting(route_id, sides, spec.effective_max_latency());
        }
        self.counter.is_some()
    }

    fn release_route(&mut self) {
        self.counter = None;
        self.sampled_weight = None;
    }

    async fn begin_sample(&mut self, weight: i64) -> Result<NextStep, Error> {
        let spec = &self.config.spec;
        self.write_pending(STEPPING, &format!("{:?} has weight {weight}", spec.new_function)).await?;

        // The calls so far were made at another weight.
        self.collect_counts();
        let old_earlier = self.evidence.baseline(self.criteria);
        self.evidence = Evidence { old_earlier, is_old_idle: weight >= FULL_WEIGHT, ..Evidence::default() };
        self.sampled_weight = Some(weight);
        Ok(NextStep::After(spec.effective_interval()))
    }

    fn collect_counts(&mut self) {
        let counts = self.counter.as_ref().map(RouteCounter::take_counts).unwrap_or_default();
        self.evidence.old = self.evidence.old + counts.old;
        self.evidence.new = self.evidence.new + counts.new;
    }

    async fn judge_sample(&mut self, split: &impl Split, weight: i64) -> Result<NextStep, Error> {
        self.collect_counts();
        let (reason, cause) = match judge(&self.evidence, self.criteria) {
            Verdict::Healthy => return self.advance(split, weight).await,
            Verdict::Worse(symptom) => return self.roll_back(split, self.describe(symptom)).await,
            Verdict::TooFewCalls => {
                let calls = self.evidence.new.calls;
                let needed = self.criteria.minimum_calls;
                (AWAITING_TRAFFIC, format!("it has had {calls} of the {needed} calls that a step needs"))
            }
            Verdict::Inconclusive(symptom) => {
                (INCONCLUSIVE, format!("{}, which may be chance", self.describe(symptom)))
            }
            Verdict::BothBad(symptom) => {
                let cause = self.describe(symptom);
                // Calls from an outage of both sides would long hide a difference once it is over.
                self.evidence.old = Sample::default();
                self.evidence.new = Sample::default();
                (BOTH_UNHEALTHY, cause)
            }
        };

        let spec = &self.config.spec;
        self.write_pending(reason, &format!("{:?} has weight {weight}; {cause}", spec.new_function)).await?;
        Ok(NextStep::After(spec.effective_interval()))
    }

    /// The counts of both sides, for a message.
    fn describe(&self, symptom: Symptom) -> String {
        let spec = &self.config.spec;
        let verb = match symptom {
            Symptom::Failures => "failed".to_owned(),
            Symptom::SlowCalls => format!("took over {}", spec.max_latency),
        };
        let share = |sample: Sample| format!("{} of {}", sample.count(symptom), sample.calls);
        let new_share = share(self.evidence.new);
        let old_share = share(self.evidence.baseline(self.criteria));
        format!(
            "{new_share} calls to {:?} {verb}, against {old_share} to {:?}",
            spec.new_function, spec.old_function
        )
    }

    /// Moves one increment of the traffic to the new side, whose weight was `from` when it was judged.
    async fn advance(&mut self, split: &impl Split, from: i64) -> Result<NextStep, Error> {
        let spec = &self.config.spec;
        let to = from.saturating_add(spec.effective_increment()).min(FULL_WEIGHT);

        // A side that goes from nothing to everything in one step has yet to be judged.
        let has_moved = if to < FULL_WEIGHT || from == 0 {
            split.increase_weight(from, to).await?
        } else {
            // The status is written first. Otherwise a daemon that was killed between the two writes would
            // find an alias that is not at the old version, and fail the canary.
            self.write_pending(PROMOTING, &format!("{:?} has passed its last step", spec.new_function))
                .await?;
            split.promote(from).await?
        };
        self.has_moved_traffic |= has_moved;
        Ok(NextStep::After(if has_moved { Duration::ZERO } else { RETRY_DELAY }))
    }

    async fn roll_back(&mut self, split: &impl Split, cause: String) -> Result<NextStep, Error> {
        self.failure = Some(cause.clone());
        if !split.old_side_exists().await? {
            let old = &self.config.spec.old_function;
            let message = format!("{cause}; the weights stay, since {old:?} does not exist");
            return self.end(FAILED, "RollbackImpossible", &message).await;
        }

        // The status is written before the weights. Otherwise a daemon that was killed between the two
        // writes would find a weight of 0, and start the rollout again.
        self.write_pending(ROLLING_BACK, &cause).await?;
        split.roll_back().await?;
        tracing::warn!(canary = self.config.name(), cause, "rolled back");
        self.end(FAILED, "RolledBack", &cause).await
    }

    /// Gives the route up meanwhile, so that another canary can have it.
    async fn wait_for_route(&mut self, reason: &str, message: &str) -> Result<NextStep, Error> {
        self.release_route();
        self.write_pending(reason, message).await?;
        Ok(NextStep::After(RETRY_DELAY))
    }

    async fn write_pending(&self, reason: &str, message: &str) -> Result<(), Error> {
        status::write(self.store, self.config, PENDING, reason, message).await
    }

    async fn end(&self, outcome: &str, reason: &str, message: &str) -> Result<NextStep, Error> {
        status::write(self.store, self.config, outcome, reason, message).await?;
        Ok(NextStep::Finished)
    }
}
