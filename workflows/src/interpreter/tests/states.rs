use super::*;

fn one_task(fields: &str) -> String {
    format!("{{startAt: a, states: {{a: {{type: Task, function: {{name: f}}, end: true, {fields}}}}}}}")
}

#[test]
fn data_is_shaped_in_order_and_keeps_its_digits_and_nulls() {
    let task = one_task(
        "inputPath: $.order, parameters: {id.$: $.id, run.$: $$.run.id, at.$: $$.state.name}, \
         resultPath: $.order.paid, outputPath: $.order",
    );
    let mut run =
        Harness::new(&task, r#"{"order": {"id": 123456789012345678901, "note": null}, "other": 1}"#);
    assert_eq!(
        run.call("a").input.unwrap().to_string(),
        r#"{"id":123456789012345678901,"run":"01","at":"a"}"#
    );
    run.succeed("a", "0.10000000000000000001");
    assert_eq!(run.output(), r#"{"id":123456789012345678901,"note":null,"paid":0.10000000000000000001}"#);
}

#[test]
fn a_result_never_vanishes() {
    let mut without_input = Harness::new(&one_task("resultPath: $.result"), "");
    assert_eq!(without_input.call("a").input, None);
    without_input.succeed("a", "1");
    assert_eq!(without_input.output(), r#"{"result":1}"#);

    let mut with_array = Harness::new(&one_task("resultPath: $.result"), "[]");
    with_array.succeed("a", "1");
    assert_eq!(with_array.error().error_type, error::INVALID_PATH);
}

#[test]
fn a_choice_compares_exactly_and_only_within_a_type() {
    let spec = "
        startAt: pick
        states:
          pick:
            type: Choice
            choices:
              - {variable: $.n, numericGreaterThan: 9007199254740992, next: huge}
              - and: [{variable: $.n, numericLessThan: 500m}, {variable: $.n, isNull: false}]
                next: small
              - or: [{variable: $.n, stringEquals: '7'}, {variable: $.n, booleanEquals: false}]
                next: other
              - {not: {variable: $.n, isPresent: true}, next: absent}
          huge: {type: Pass, parameters: huge, end: true}
          small: {type: Pass, parameters: small, end: true}
          other: {type: Pass, parameters: other, end: true}
          absent: {type: Fail, errorType: Absent, causePath: $}";
    for (n, expected) in
        [("9007199254740993", "huge"), ("0.49", "small"), ("\"7\"", "other"), ("false", "other")]
    {
        assert_eq!(Harness::new(spec, &format!(r#"{{"n": {n}}}"#)).output(), format!("{expected:?}"));
    }
    for n in ["9007199254740992", "0.5", "\"many\"", "null", "[]"] {
        assert_eq!(
            Harness::new(spec, &format!(r#"{{"n": {n}}}"#)).error().error_type,
            error::NO_CHOICE_MATCHED
        );
    }
    assert_eq!(Harness::new(spec, "{}").error(), RunError { error_type: "Absent".into(), cause: json("{}") });
}

const LOOP: &str = "
    startAt: poll
    defaultRetry: {maxAttempts: 3, backoffBase: 2s, backoffCap: 3s, jitter: false}
    states:
      poll:
        type: Task
        function: {name: f, alias: prod}
        retryOn: [Busy]
        catch: [{errorType: Gone, next: gone}, {errorType: Fission.All, resultPath: $.error, next: done}]
        next: again
      again: {type: Choice, choices: [{variable: $.done, booleanEquals: false, next: poll}], default: done}
      gone: {type: Succeed}
      done: {type: Succeed}";

#[test]
fn each_visit_has_its_own_key_and_all_its_attempts() {
    let mut run = Harness::new(LOOP, "{}");
    let first = run.call("poll");
    assert_eq!((first.function.as_str(), first.attempt), ("f:prod", 1));
    run.fail("poll", error::FUNCTION_ERROR);
    assert_eq!(run.fire_timer().as_secs(), 2);
    run.fail("poll", "Busy");
    assert_eq!(run.fire_timer().as_secs(), 3);
    assert_eq!((run.call("poll").step, run.call("poll").attempt), (first.step, 3));

    run.succeed("poll", r#"{"done": false}"#);
    assert!(run.call("poll").step != first.step && run.call("poll").attempt == 1);
    for _ in 0..2 {
        run.fail("poll", error::TIMEOUT);
        run.fire_timer();
    }
    run.fail("poll", error::TIMEOUT);
    assert_eq!(run.output(), r#"{"done":false,"error":{"errorType":"Fission.Timeout","cause":"why"}}"#);
}

#[test]
fn other_errors_are_not_retried_and_the_first_catch_takes_them() {
    let mut run = Harness::new(LOOP, "{}");
    run.fail("poll", "Gone");
    assert_eq!(run.output(), r#"{"errorType":"Gone","cause":"why"}"#);
    let outcomes = run.run.state_outcomes();
    assert_eq!(
        Vec::from_iter(outcomes),
        [("gone".into(), StateOutcome::Succeeded), ("poll".into(), StateOutcome::Failed)]
    );

    let mut unwritable = Harness::new(LOOP, "[]");
    unwritable.fail("poll", error::PERMANENT_ERROR);
    assert_eq!(unwritable.error().error_type, error::INVALID_PATH);
}

const WAITS: &str = "
    startAt: nap
    timeout: 2h
    states:
      nap: {type: Wait, duration: 90s, next: date}
      date: {type: Wait, untilPath: $.at, next: first}
      first: {type: Wait, signal: approve, resultPath: $.first, next: second}
      second:
        {type: Wait, signalPath: $.name, timeout: 10m, resultPath: $.second, end: true,
         catch: [{errorType: Fission.Timeout, next: late}]}
      late: {type: Fail, errorType: Late}";
const WAITS_INPUT: &str = r#"{"at": "2030-01-01T02:00:00+01:00", "name": "approve"}"#;

#[test]
fn signals_are_kept_for_their_waits_and_repeats_are_dropped() {
    let mut run = Harness::new(WAITS, WAITS_INPUT);
    run.signal("approve", "1", "key");
    run.signal("approve", "2", "key");
    assert_eq!(run.fire_timer().as_secs(), 90);
    assert_eq!(run.fire_timer().as_secs(), 3600 - 90);
    assert_eq!((run.run.state_name(), run.run.awaited_signals().next()), ("second", Some("approve")));
    run.signal("other", "3", "");
    run.signal("approve", "4", "");
    assert!(run.output().ends_with(r#""first":1,"second":4}"#));
}

#[test]
fn a_signal_and_a_run_time_out_and_a_retry_gives_the_run_its_time_again() {
    let mut run = Harness::new(WAITS, WAITS_INPUT);
    for _ in 0..3 {
        run.fire_timer();
    }
    assert_eq!(run.run.end(), Some(&End::TimedOut));
    run.retry();
    run.signal("approve", "1", "");
    assert_eq!(run.fire_timer().as_secs(), 600);
    assert_eq!(run.error().error_type, "Late");

    let mut no_offset = Harness::new(WAITS, r#"{"at": "2030-01-01 02:00"}"#);
    no_offset.fire_timer();
    assert!(no_offset.error().cause.to_string().contains("$.at must give a time with an offset"));
}

#[test]
fn a_sub_workflow_is_cancelled_when_it_is_late_and_resumed_by_a_retry() {
    let mut run =
        Harness::new("{startAt: a, states: {a: {type: Task, workflow: pay, timeout: 1m, end: true}}}", "7");
    let first = run.children.remove(0);
    assert_eq!((first.workflow.as_str(), &first.input, &first.earlier_run), ("pay", &Some(json("7")), &None));
    run.apply(Input::ChildStarted { action: first.action, run: "02".into() });
    run.fire_timer();
    assert_eq!(run.error().error_type, error::TIMEOUT);
    assert_eq!(run.run.take_abandoned_children(), [Child { workflow: "pay".into(), run: "02".into() }]);

    run.retry();
    let second = run.children.remove(0);
    assert_eq!(second.earlier_run.as_deref(), Some("02"));
    run.apply(Input::Failed { action: first.action, error: RunError::new(error::CANCELLED, "") });
    run.apply(Input::Succeeded { action: second.action, result: json("8") });
    assert_eq!(run.output(), "8");
}

#[test]
fn documents_and_loops_end_at_their_limits() {
    let grow = |parameters: &str| {
        let spec = format!(
            "{{startAt: grow, states: {{grow: {{type: Pass, parameters: {parameters}, next: pause}}, \
             pause: {{type: Wait, until: '2000-01-01T00:00:00Z', next: pick}}, \
             pick: {{type: Choice, choices: [{{variable: $.stop, isPresent: true, next: end}}], default: grow}}, \
             end: {{type: Succeed}}}}}}"
        );
        let mut run = Harness::new(&spec, "{}");
        while run.run.end().is_none() {
            run.fire_timer();
            run.events.lock().clear();
        }
        assert_eq!(run.error().error_type, error::LIMIT_EXCEEDED);
        run.error().cause.to_string()
    };
    assert!(grow("{a.$: $, b.$: $}").contains("8388608"));
    assert!(grow("{a.$: $}").contains("levels deep"));
    assert!(grow("1").contains("may enter"));
}

/// Stored runs are replayed by later releases, so these inputs must go on giving these events.
#[test]
fn a_stored_history_keeps_its_meaning() {
    let spec = "
        startAt: fan
        states:
          fan:
            type: Parallel
            next: pay
            branches:
              - {startAt: a, states: {a: {type: Task, function: {name: f}, retry: {maxAttempts: 2}, end: true}}}
              - {startAt: b, states: {b: {type: Wait, signal: go, end: true}}}
          pay: {type: Task, workflow: pay, end: true}";
    let stored = r#"[
        {"failed": {"action": 1, "error": {"errorType": "Fission.FunctionError", "cause": null}}},
        {"timerFired": {"action": 3}},
        {"signalled": {"name": "go", "payload": 2, "key": ""}},
        "cancelled", {"retried": {"parentAction": null}},
        {"succeeded": {"action": 5, "result": 1}},
        {"childStarted": {"action": 6, "run": "02"}},
        {"succeeded": {"action": 6, "result": 3}}]"#;
    let mut run = Harness::new(spec, "");
    serde_json::from_str::<Vec<Input>>(stored).unwrap().into_iter().for_each(|input| run.apply(input));

    let describe = |event: Event| {
        let details = [
            event.state,
            event.attempt.map(|n| n.to_string()),
            event.region,
            event.output.map(|o| o.to_string()),
        ];
        [format!("{:?}", event.type_)]
            .into_iter()
            .chain(details.into_iter().flatten())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let expected = "RunStarted; BranchesStarted fan; StepScheduled a 1 fan@1; WaitStarted b fan@1; \
        StepFailed a 1 fan@1; TimerFired a 1 fan@1; StepScheduled a 2 fan@1; SignalReceived; \
        StepSucceeded b fan@1 2; RunCancelled; RunRetried; StepScheduled a 3 fan@1; StepSucceeded a 3 fan@1 1; \
        BranchesJoined fan [1,2]; StepScheduled pay 1; ChildStarted pay 1; StepSucceeded pay 1 3; RunSucceeded 3";
    assert_eq!(run.events.lock().drain(..).map(describe).collect::<Vec<_>>().join("; "), expected);
}
