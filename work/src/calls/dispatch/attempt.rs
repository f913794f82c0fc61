//! Makes one attempt at a claimed call, and decides what follows.

use std::{sync::Arc, time::Duration};

use fissile_durable::{ClaimedJob, Ending, Job};
use fissile_invoke::{Attempts, Decision, FunctionResponse, GiveUp, Invocation, InvokeError, RetryPolicy};
use fissile_resources::TopicReference;
use metrics::Histogram;

use super::bodies::{BodyPermit, LaneBodies};
use super::call::{Call, FRONT};
use super::destination::MAX_PAYLOAD_BYTES;
use super::settlement::{Finding, Settlement, Step};
use super::shared::{LaneShared, Shared};
use crate::calls::envelope::{Condition, Envelope, invocation_id};
use crate::calls::lane::{Lane, split_qualifier};
use crate::calls::missing::{Missing, Targets};
use crate::calls::outcome::{DEAD_LETTER_RETENTION, Outcome};
use crate::calls::publication::event_header;
use crate::topics;

/// The longest wait of a call whose alias or version exists, but has no route.
const MAX_UNROUTED_DELAY: Duration = Duration::from_secs(60);

pub(super) async fn run(
    shared: Arc<Shared>,
    lane_shared: Arc<LaneShared>,
    lane: Lane,
    claimed: ClaimedJob,
    wait_seconds: Histogram,
) -> Settlement {
    let ClaimedJob { job, body, was_interrupted } = claimed;
    let envelope = match Envelope::of(&job) {
        Ok(envelope) => envelope,
        Err(error) => return unreadable(&job, &error),
    };
    let needs_body = body.is_none();
    let mut call = Call { lane, outcome: Outcome::of(&job), job, envelope, body: body.unwrap_or_default() };
    let clock = shared.work.store().clock();

    // A worker that died before the call's time had come can't have started it.
    let may_have_run = was_interrupted && call.outcome.retry_at.is_none_or(|time| time <= clock.now());
    let is_interrupted = may_have_run && call.envelope.retry.at_most_once;
    let preparation = prepare(&shared, &lane_shared.bodies, &mut call, needs_body, is_interrupted);
    let (verdict, _body_permit) = match shared.stop.run_until_cancelled(preparation).await {
        Some(Ok(prepared)) => prepared,
        Some(Err(cause)) => return call.give_back(FRONT, Finding::Fault(cause)),
        None if is_interrupted => (Some(Condition::Interrupted), None),
        None => return call.give_back(FRONT, Finding::Nothing),
    };
    if let Some(condition) = verdict {
        if condition == Condition::Interrupted {
            call.job.attempts += 1;
            call.outcome.set_cause("the daemon stopped while the function may have been running");
        } else if call.outcome.cause.is_empty() {
            call.outcome.set_cause("the call has waited for longer than its maximum age");
        }
        return call.end(&shared.work, condition, None, Finding::Nothing).await;
    }

    let now = clock.now();
    if call.outcome.started_at.replace(now).is_none() {
        wait_seconds.record(now.duration_since(call.envelope.wanted_at(&call.job)).as_secs_f64().max(0.0));
    }
    call.outcome.retry_at = None;
    match call.lane.clone() {
        Lane::Publication { queue_type, topic } => publish(&shared, call, &queue_type, &topic).await,
        _ => deliver(&shared, &lane_shared.targets, call).await,
    }
}

/// Waits for the call's time, and reads its body. Gives a condition if the call is to end untried.
async fn prepare<'a>(
    shared: &Shared,
    bodies: &'a LaneBodies,
    call: &mut Call,
    needs_body: bool,
    is_interrupted: bool,
) -> Result<(Option<Condition>, Option<BodyPermit<'a>>), String> {
    let store = shared.work.store();
    // A failure whose retry would come too late has ended the call already.
    let has_expired = store.clock().now() > call.envelope.deadline(&call.job);
    let verdict = match (is_interrupted, has_expired) {
        (true, _) => Some(Condition::Interrupted),
        (false, true) => Some(Condition::EventAgeExceeded),
        (false, false) => None,
    };
    if let Some(time) = call.outcome.retry_at.filter(|_| verdict.is_none()) {
        store.clock().sleep_until(time).await;
    }

    let is_passed_on =
        |condition| call.destination(condition).is_some() && call.job.body_bytes <= MAX_PAYLOAD_BYTES as u64;
    if !needs_body || !verdict.is_none_or(is_passed_on) {
        return Ok((verdict, None));
    }
    let permit = bodies.reserve(call.job.body_bytes).await;
    let body = store.job_body(call.job.id).await.map_err(|error| error.to_string())?;
    // The body is gone only if the call has been cancelled. Its settlement is then refused.
    call.body = body.ok_or("the call's body is gone")?;
    Ok((verdict, Some(permit)))
}

async fn deliver(shared: &Shared, targets: &Targets, mut call: Call) -> Settlement {
    let mut invocation = invocation(&call);
    loop {
        let error = match unless_stopped(shared, &call.job, shared.invoker.invoke(&invocation)).await {
            Ok(response) => return succeed(shared, call, Some(response)).await,
            Err(error) => error,
        };
        if !matches!(error, InvokeError::NotFound(_)) {
            return fail(shared, call, error).await;
        }

        let (function, qualifier) = split_qualifier(&invocation.function);
        let lookup = targets.what_is_missing(
            &shared.work,
            &invocation.namespace,
            &invocation.function,
            call.job.queued_at,
        );
        let cause = match lookup.await {
            Ok(Missing::Nothing) if qualifier.is_some() => return await_route(shared, call, &error),
            Ok(Missing::Nothing) | Err(_) => return fail(shared, call, error).await,
            Ok(Missing::Qualifier) if call.envelope.is_pinned => {
                invocation.function = function.to_owned();
                continue;
            }
            Ok(missing) => missing.cause(&invocation.function),
        };
        call.job.attempts += 1;
        call.outcome.status_code = Some(404);
        call.outcome.set_cause(&cause);
        return call.end(&shared.work, Condition::Http4xx, None, Finding::Nothing).await;
    }
}

fn invocation(call: &Call) -> Invocation {
    let envelope = &call.envelope;
    let mut invocation = Invocation {
        namespace: call.job.queue.namespace().to_owned(),
        function: envelope.function.clone(),
        method: envelope.method.parse().unwrap_or(http::Method::POST),
        subpath: envelope.target.clone(),
        headers: envelope.header_map(),
        body: call.body.clone(),
    };
    invocation.set_header("x-fission-invocation-id", &invocation_id(call.job.id));
    invocation.set_header("x-fission-invocation-attempt", &(call.job.attempts + 1).to_string());
    invocation.set_header("x-fission-invocation-depth", &envelope.depth.to_string());
    invocation
}

async fn publish(shared: &Shared, mut call: Call, queue_type: &str, topic: &str) -> Settlement {
    let header = event_header(&call.envelope);
    let payload = call.body.clone();
    if queue_type != TopicReference::STATESTORE {
        return match unless_stopped(
            shared,
            &call.job,
            shared.brokers.publish(queue_type, topic, &header, payload),
        )
        .await
        {
            Ok(()) => succeed(shared, call, None).await,
            Err(error) => fail(shared, call, error).await,
        };
    }

    // The event is appended in the transaction that ends the job, so it is published exactly once.
    let append = topics::append(&shared.work, call.job.queue.namespace(), topic, &header, payload);
    let mut settlement = succeed(shared, call.clone(), None).await;
    settlement.consequences.push(append);
    // Whether the topic has room is not known until the commit.
    settlement.finding = Finding::Nothing;
    let cause = format!("the topic {topic:?} is full");
    call.outcome.set_cause(&cause);
    settlement.fallback = Some(Box::new(call.give_back(FRONT, Finding::Fault(cause))));
    settlement
}

async fn unless_stopped<T>(
    shared: &Shared,
    job: &Job,
    request: impl Future<Output = Result<T, InvokeError>>,
) -> Result<T, InvokeError> {
    tokio::select! {
        biased;
        result = request => result,
        () = shared.grace_over() => {
            let id = invocation_id(job.id);
            tracing::warn!(queue = %job.queue, id, "a running call is cut off, because the daemon is stopping");
            Err(InvokeError::Interrupted("the daemon stopped during the call".into()))
        }
    }
}

async fn succeed(shared: &Shared, mut call: Call, response: Option<FunctionResponse>) -> Settlement {
    call.job.attempts += 1;
    call.outcome.cause.clear();
    call.outcome.status_code = response.as_ref().map(|response| response.status.as_u16());
    call.end(&shared.work, Condition::Success, response, Finding::Ran).await
}

async fn fail(shared: &Shared, mut call: Call, error: InvokeError) -> Settlement {
    let mut attempts = Attempts { failures: call.job.attempts, faults: call.outcome.faults };
    let decision = call.envelope.retry.decide(&error, &mut attempts);
    call.job.attempts = attempts.failures;
    call.outcome.faults = attempts.faults;
    call.outcome.set_cause(&error.to_string());

    let InvokeError::Failed(failure) = error else {
        return after_fault(shared, call, &error, decision).await;
    };
    call.outcome.status_code = failure.response.as_ref().map(|response| response.status.as_u16());
    let condition = match decision {
        Decision::RetryAfter(delay) => {
            let time = shared.work.store().clock().after(delay);
            if time <= call.envelope.deadline(&call.job) {
                return call.retry_at(time, Finding::Ran);
            }
            Condition::EventAgeExceeded
        }
        Decision::GiveUp(GiveUp::ClientError) => Condition::Http4xx,
        Decision::GiveUp(GiveUp::AttemptsExhausted) => Condition::RetriesExhausted,
        Decision::GiveUp(GiveUp::Interrupted) => Condition::Interrupted,
    };
    // What the router says in a function's place is a cause, and not a result.
    let response = failure.response.filter(FunctionResponse::is_from_function);
    call.end(&shared.work, condition, response, Finding::Ran).await
}

/// The call waits in its queue, where a crash can't lose it, and the worker pauses the lane.
async fn after_fault(shared: &Shared, mut call: Call, error: &InvokeError, decision: Decision) -> Settlement {
    let finding = Finding::Fault(call.outcome.cause.clone());
    let Decision::RetryAfter(delay) = decision else {
        call.job.attempts += 1;
        return call.end(&shared.work, Condition::Interrupted, None, finding).await;
    };

    // The front call is the lane's probe. One version that can't start, or one request that breaks every
    // connection, would then hold up all the others. So such a call lets them pass after a second fault.
    let may_be_its_own_fault =
        call.envelope.function.contains(':') || matches!(error, InvokeError::Interrupted(_));
    if may_be_its_own_fault
        && call.outcome.faults > 1
        && !call.keeps_its_place()
        && !shared.stop.is_cancelled()
    {
        return call.give_back(shared.work.store().clock().after(delay), finding);
    }
    call.give_back(FRONT, finding)
}

/// The call's alias or version exists, but has no route, and may not get one soon. The call waits by itself,
/// for longer as it gets older, and its lane goes on.
fn await_route(shared: &Shared, mut call: Call, error: &InvokeError) -> Settlement {
    call.outcome.faults = call.outcome.faults.saturating_add(1);
    call.outcome.set_cause(&error.to_string());
    if call.keeps_its_place() {
        return call.give_back(FRONT, Finding::Fault(error.to_string()));
    }
    let clock = shared.work.store().clock();
    let age = clock.now().duration_since(call.envelope.wanted_at(&call.job)).unsigned_abs();
    let delay = RetryPolicy::fault_delay(call.outcome.faults).max(age / 10).min(MAX_UNROUTED_DELAY);
    call.give_back(clock.after(delay), Finding::Nothing)
}

/// A job that can't be read keeps its body as a dead letter, and doesn't hold up its lane.
fn unreadable(job: &Job, error: &serde_json::Error) -> Settlement {
    let condition = Condition::RetriesExhausted;
    let mut outcome = Outcome::of(job);
    outcome.end(condition);
    outcome.set_cause(&format!("the stored call can't be read: {error}"));
    let ending = Ending {
        is_dead: true,
        outcome: outcome.to_bytes(),
        keep_for: DEAD_LETTER_RETENTION,
        ..Ending::default()
    };
    Settlement::new(Step::End { ending, condition, cause: outcome.cause }, Finding::Nothing)
}
