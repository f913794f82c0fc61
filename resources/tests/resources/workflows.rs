//! The rules of a workflow's graph, which no CRD can state.

use fissile_resources::{Kind, validate_change, validate_json};
use serde_json::{Value, json};

fn faults_of(spec: &Value) -> Vec<String> {
    let workflow = json!({"metadata": {"name": "w"}, "spec": spec});
    let faults = validate_json(Kind::WORKFLOW, &workflow).err().unwrap_or_default();
    faults.0.iter().map(|fault| format!("{}: {}", fault.field, fault.message)).collect()
}

#[track_caller]
fn assert_valid(spec: &Value) {
    assert_eq!(faults_of(spec), [""; 0], "{spec:.400}");
}

/// The spec must have one fault, whose text starts with `expected`.
#[track_caller]
fn assert_fault(spec: &Value, expected: &str) {
    let faults = faults_of(spec);
    assert!(matches!(&faults[..], [only] if only.starts_with(expected)), "not {expected:?}: {faults:#?}");
}

fn graph(states: Value) -> Value {
    json!({"startAt": "a", "states": states})
}

fn branch() -> Value {
    graph(json!({"a": {"type": "Succeed"}}))
}

/// A workflow whose state `a` is a valid one of this type, with these fields put over its own.
fn with_state(type_: &str, fields: &Value) -> Value {
    let mut state = match type_ {
        "Task" => json!({"function": {"name": "f"}, "next": "z"}),
        "Choice" => json!({"choices": [{"variable": "$.a", "isNull": true, "next": "z"}]}),
        "Parallel" => json!({"branches": [branch()], "next": "z"}),
        "Map" => json!({"branches": [branch()], "itemsPath": "$.items", "next": "z"}),
        "Wait" => json!({"duration": "1s", "next": "z"}),
        "Succeed" | "Fail" => json!({}),
        _ => json!({"next": "z"}),
    };
    state["type"] = type_.into();
    state.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    match type_ {
        "Succeed" | "Fail" => graph(json!({"a": state})),
        _ => graph(json!({"a": state, "z": {"type": "Succeed"}})),
    }
}

fn with_rule(mut rule: Value) -> Value {
    rule["next"] = "z".into();
    with_state("Choice", &json!({"choices": [rule]}))
}

#[test]
fn fissions_workflows_pass_as_its_clients_write_them() {
    let function =
        json!({"type": "name", "name": "scan", "functionweights": null, "alias": "", "version": ""});
    let retry = json!({"maxAttempts": 10, "backoffBase": "0s", "backoffCap": "1m0s", "jitter": null});
    let spec = json!({
        "startAt": "Scan_1", "timeout": "24h0m0s", "defaultRetry": {}, "historyRetention": {"maxCount": null},
        "states": {
            "Scan_1": {
                "type": "Task", "function": function, "retry": retry, "timeout": null, "next": "check", "end": false,
                "inputPath": "$", "resultPath": "$['odd name'].x", "outputPath": "", "choices": null, "branches": [],
                "maxConcurrency": 0, "duration": null, "default": "",
                "catch": [{"errorType": "Fission.All", "next": "reject", "resultPath": ""}],
            },
            "check": {"type": "Choice", "default": "pause", "choices": [
                {"variable": "$.n", "numericEquals": "500m", "stringEquals": null, "and": null, "not": null, "next": "fan"},
                {"variable": "", "or": [{"variable": "$.a", "stringEquals": ""}], "and": [], "next": "reject"},
                {"not": {"variable": "$.rows[?(@.n > 1)]", "isPresent": false}, "next": "reject"},
            ]},
            "pause": {"type": "Wait", "duration": "1m30s", "function": null, "next": "Scan_1"},
            "fan": {"type": "Parallel", "branches": [branch(), branch()], "catch": null, "next": "each-one"},
            "each-one": {"type": "Map", "itemsPath": "$.rows", "branches": [branch()], "end": true, "next": ""},
            "reject": {"type": "Fail", "next": "", "end": false, "retry": null},
        },
    });
    assert_valid(&spec);
    for path in
        ["$.a.b", "$[2]", "$[-1]", "$.a[*].id", "$.*", "$..id", "$[1:3]", "$[0,2]", "$['a','b']", "$.a_b"]
    {
        assert_valid(&with_state("Task", &json!({"inputPath": path})));
    }
}

#[test]
fn the_further_states_and_fields_pass() {
    let cases = json!([
        ["Pass", {"parameters": {"a.$": "$.x", "b": [{"run.$": "$$.run.id"}], "c": null}, "resultPath": "$.p"}],
        ["Task", {"function": {"name": "f", "alias": "prod"}, "retryOn": ["OutOfStock"], "retry": {"maxAttempts": 100}}],
        ["Task", {"function": {"name": "f", "version": "f-v2"}}],
        ["Task", {"function": null, "workflow": "child", "timeout": "1h"}],
        ["Map", {"itemParameters": {"item.$": "$$.item"}, "toleratedFailurePercentage": 2.5}],
        ["Parallel", {"branches": vec![branch(); 100]}],
        ["Wait", {"duration": "", "until": "2030-01-31T09:00:00+01:00"}],
        ["Wait", {"duration": "", "untilPath": "$.at"}],
        ["Wait", {"duration": "", "signal": "approved", "timeout": "72h", "resultPath": "$.approval"}],
        ["Wait", {"duration": "", "signalPath": "$.name", "catch": [{"errorType": "Fission.Timeout", "next": "z"}]}],
        ["Fail", {"errorType": "Declined", "causePath": "$.why"}],
    ]);
    for case in cases.as_array().unwrap() {
        assert_valid(&with_state(case[0].as_str().unwrap(), &case[1]));
    }
}

#[test]
fn each_rule_of_a_state_names_its_field() {
    let caught = json!({"errorType": "E", "next": "z"});
    let cases = json!([
        ["", {}, ".type: is required"],
        ["task", {}, ".type: must be one of"],
        ["Task", {"end": true}, ": must have either `next` or `end: true`"],
        ["Task", {"next": ""}, ": must have either `next` or `end: true`"],
        ["Task", {"next": "y"}, ".next: there is no state \"y\""],
        ["Task", {"nxt": "z"}, ".nxt: is not a field"],
        ["Task", {"duration": "1s"}, ".duration: is not a field"],
        ["Task", {"function": null}, ": must have either `function` or `workflow`"],
        ["Task", {"workflow": "w"}, ": must have either `function` or `workflow`"],
        ["Task", {"function": null, "workflow": "W"}, ".workflow"],
        ["Task", {"function": {}}, ".function.name: is required"],
        ["Task", {"function": "f"}, ".function: invalid type"],
        ["Task", {"function": {"name": "f", "type": "workflow"}}, ".function.type"],
        ["Task", {"function": {"name": "f", "alias": "a", "version": "v"}}, ".function: may have alias or version"],
        ["Task", {"function": {"name": "f", "namespace": "n"}}, ".function.namespace: is not a known field"],
        ["Task", {"function": {"name": "f", "functionweights": {"g": 1}}}, ".function.functionweights"],
        ["Task", {"timeout": "0s"}, ".timeout: must be above 0"],
        ["Task", {"timeout": "-1s"}, ".timeout"],
        ["Task", {"retry": {"maxAttempts": 101}}, ".retry.maxAttempts"],
        ["Task", {"retry": {"backoffBase": "2s", "backoffCap": "1s"}}, ".retry.backoffCap"],
        ["Task", {"retry": {"attempts": 2}}, ".retry.attempts"],
        ["Task", {"retryOn": [""]}, ".retryOn[0]"],
        ["Task", {"catch": [caught, caught]}, ".catch[1].errorType: is caught twice"],
        ["Task", {"catch": [{"next": "z"}]}, ".catch[0].errorType: is required"],
        ["Task", {"catch": [{"errorType": "E"}]}, ".catch[0].next: is required"],
        ["Task", {"catch": [{"errorType": "E", "next": "z", "resultPath": "e"}]}, ".catch[0].resultPath"],
        ["Task", {"inputPath": "a.b"}, ".inputPath"],
        ["Task", {"resultPath": "$["}, ".resultPath"],
        ["Task", {"outputPath": "$."}, ".outputPath"],
        ["Pass", {"parameters": {"a.$": "x"}}, ".parameters"],
        ["Pass", {"parameters": {"a.$": 1}}, ".parameters"],
        ["Pass", {"catch": [caught]}, ".catch: is not a field"],
        ["Choice", {"choices": []}, ".choices: must have at least one rule"],
        ["Choice", {"default": "y"}, ".default: there is no state"],
        ["Choice", {"next": "z"}, ".next: is not a field"],
        ["Choice", {"choices": [{"variable": "$.a", "isNull": true}]}, ".choices[0].next: is required"],
        ["Parallel", {"branches": []}, ".branches: must have 1 to 100"],
        ["Parallel", {"branches": vec![branch(); 101]}, ".branches: must have 1 to 100"],
        ["Parallel", {"maxConcurrency": -1}, ".maxConcurrency"],
        ["Parallel", {"itemsPath": "$"}, ".itemsPath: is not a field"],
        ["Parallel", {"branches": [graph(json!({"a": {"type": "Pass", "next": "z"}}))]}, ".branches[0].states.a.next"],
        ["Parallel", {"branches": [{"startAt": "a"}]}, ".branches[0].states: must have 1 to 100"],
        ["Map", {"branches": [branch(), branch()]}, ".branches: must have exactly one"],
        ["Map", {"itemsPath": ""}, ".itemsPath: is required"],
        ["Map", {"toleratedFailurePercentage": 101}, ".toleratedFailurePercentage"],
        ["Wait", {"duration": ""}, ": must have exactly one of"],
        ["Wait", {"signal": "go"}, ": must have exactly one of"],
        ["Wait", {"duration": "0"}, ".duration: must be above 0"],
        ["Wait", {"duration": "2d"}, ".duration: must be a duration"],
        ["Wait", {"timeout": "1s"}, ".timeout: is not a field"],
        ["Wait", {"duration": "", "until": "2030-01-31T09:00:00"}, ".until: must be a time with an offset"],
        ["Wait", {"duration": "", "signal": "a\nb"}, ".signal"],
        ["Succeed", {"end": true}, ".end: is not a field"],
        ["Fail", {"cause": "a", "causePath": "$.a"}, ": may have `cause` or `causePath`"],
        ["Fail", {"errorType": "e".repeat(257)}, ".errorType"],
    ]);
    for case in cases.as_array().unwrap() {
        let spec = with_state(case[0].as_str().unwrap(), &case[1]);
        assert_fault(&spec, &format!("spec.states.a{}", case[2].as_str().unwrap()));
    }
}

#[test]
fn a_choices_rule_has_one_condition_with_one_operator() {
    let condition = json!({"variable": "$.a", "isNull": true});
    for (rule, expected) in [
        (json!({"variable": "$.a"}), ": must have exactly one of"),
        (json!({"variable": "$.a", "isNull": true, "isPresent": true}), ": must have exactly one of"),
        (json!({"isNull": true}), ".variable: is required"),
        (json!({"variable": "a", "isNull": true}), ".variable"),
        (json!({"variable": "$.a", "numericEquals": "five"}), ".numericEquals: must be a number"),
        (json!({"variable": "$.a", "numericLessThan": true}), ".numericLessThan: must be a number"),
        (json!({"and": [condition], "or": [condition]}), ": must have either a condition of its own"),
        (json!({"not": condition, "variable": "$.a"}), ": must have either a condition of its own"),
        (json!({"and": [condition, {"isNull": true}]}), ".and[1].variable"),
        (
            json!({"not": {"variable": "$.a", "isNull": true, "not": condition}}),
            ".not.not: is not a known field",
        ),
    ] {
        assert_fault(&with_rule(rule), &format!("spec.states.a.choices[0]{expected}"));
    }
    for operand in [json!(5), json!(-0.5), json!("0.5"), json!("2Ki"), json!("1e3")] {
        assert_valid(&with_rule(json!({"variable": "$.a", "numericGreaterThan": operand})));
    }
}

#[test]
fn a_graph_is_connected_can_end_and_has_no_busy_cycle() {
    let end = json!({"type": "Succeed"});
    let back = json!({"type": "Choice", "choices": [{"variable": "$.a", "isNull": true, "next": "z"}], "default": "a"});
    let looping = |type_, fields: Value| {
        let mut spec = with_state(type_, &fields);
        spec["states"]["a"]["next"] = "b".into();
        spec["states"]["b"] = back.clone();
        spec
    };
    assert_valid(&looping("Task", json!({})));
    assert_valid(&looping("Wait", json!({})));
    assert_valid(&looping("Parallel", json!({"branches": [with_state("Task", &json!({}))]})));

    for (spec, expected) in [
        (looping("Pass", json!({})), "spec.states.a: is in a cycle"),
        (looping("Parallel", json!({})), "spec.states.a: is in a cycle"),
        (graph(json!({"a": back, "z": end})), "spec.states.a: is in a cycle"),
        (graph(json!({"a": end, "b": end})), "spec.states.b: can't be reached"),
        (graph(json!({"a": {"type": "Wait", "duration": "1s", "next": "a"}})), "spec.states: has no end"),
        (graph(json!({"b": end})), "spec.startAt: there is no state \"a\" here; there are b"),
        (graph(json!({"a": end, "b c": end})), "spec.states.b c: a state's name"),
        (graph(json!({"a": end, "b".repeat(65): end})), "spec.states.bbb"),
        (graph(json!({"a": null})), "spec.states.a"),
    ] {
        assert_fault(&spec, expected);
    }
    assert!(!faults_of(&graph(json!({"\u{1b}[2J": end}))).concat().contains('\u{1b}'));
}

#[test]
fn a_workflows_size_and_depth_are_limited() {
    let chain = |count: usize| {
        let mut states = json!({"a": {"type": "Pass", "next": "2"}, count.to_string(): {"type": "Succeed"}});
        for number in 2..count {
            states[number.to_string()] = json!({"type": "Pass", "next": (number + 1).to_string()});
        }
        graph(states)
    };
    assert_valid(&chain(100));
    assert_fault(&chain(101), "spec.states: must have 1 to 100 states");
    assert_fault(
        &with_state("Parallel", &json!({"branches": vec![chain(100); 10]})),
        "spec.states: has 1002",
    );
    assert_fault(&with_state("Pass", &json!({"parameters": "x".repeat(256 << 10)})), "spec: has");

    let nested =
        |depth| (0..depth).fold(branch(), |inner, _| with_state("Map", &json!({"branches": [inner]})));
    assert_valid(&nested(5));
    assert_fault(
        &nested(6),
        &format!("spec{}.states.a: Parallels and Maps", ".states.a.branches[0]".repeat(5)),
    );
}

#[test]
fn a_runs_spec_cant_be_changed() {
    let run = json!({"metadata": {"name": "r"}, "spec": {"workflowRef": "w", "input": 1}});
    let mut changed = run.clone();
    changed["metadata"]["annotations"] = json!({"fission.io/cancel-requested": "true"});
    assert_eq!(validate_change(Kind::WORKFLOW_RUN, &run, &changed), Ok(()));
    changed["spec"]["input"] = 2.into();
    assert!(validate_change(Kind::WORKFLOW_RUN, &run, &changed).is_err());
}
