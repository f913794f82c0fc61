use super::*;

fn map(fields: &str) -> String {
    format!(
        "{{startAt: each, states: {{each: {{type: Map, itemsPath: $.items, end: true, branches: [{{startAt: a, states: \
         {{a: {{type: Task, function: {{name: f}}, next: b}}, b: {{type: Task, function: {{name: f}}, end: true}}}}}}], \
         {fields}}}}}}}"
    )
}

fn items(count: usize) -> String {
    serde_json::json!({"items": (0..count).collect::<Vec<_>>(), "unit": "kg"}).to_string()
}

#[test]
fn a_map_of_ten_thousand_keeps_its_order_and_its_concurrency_and_tolerates_its_share() {
    let mut run = Harness::new(&map("maxConcurrency: 50, toleratedFailurePercentage: 1"), &items(10_000));
    while let Some(call) = run.calls.last().cloned() {
        assert!(run.calls.len() <= 50);
        let action = call.action;
        run.apply(match call.branch.unwrap() % 100 {
            7 => Input::Failed { action, error: RunError::new("Bad", "seven") },
            _ => Input::Succeeded { action, result: call.input.unwrap() },
        });
    }
    let output = json(&run.output());
    let results = output.as_array().unwrap();
    assert_eq!((results.len(), &results[9999]), (10_000, &json("9999")));
    assert_eq!(results[107], json(r#"{"errorType": "Bad", "cause": "seven"}"#));
    assert_eq!(run.run.threads.len(), 1);
}

#[test]
fn a_map_needs_an_array_within_the_limit() {
    assert_eq!(Harness::new(&map("maxConcurrency: 0"), &items(0)).output(), "[]");
    assert_eq!(Harness::new(&map("maxConcurrency: 0"), &items(11)).calls.len(), 10);
    assert_eq!(Harness::new(&map("maxConcurrency: 5000"), &items(5000)).calls.len(), 1000);
    for input in [items(10_001), "{}".to_owned()] {
        let run = Harness::new(&map("catch: [{errorType: Fission.All, next: each}]"), &input);
        assert_eq!(run.error().error_type, error::PERMANENT_ERROR);
    }
}

#[test]
fn a_map_fails_rather_than_skip_the_items_of_a_second_match() {
    let spec = map("maxConcurrency: 0").replace("$.items", "'$.orders[*].items'");
    assert_eq!(Harness::new(&spec, r#"{"orders": [{}, {"items": [1, 2]}]}"#).calls.len(), 2);

    let run = Harness::new(&spec, r#"{"orders": [{"items": [1, 2]}, {"items": [3]}]}"#);
    assert!(run.error().cause.as_str().unwrap().contains("matches several values"));
}

#[test]
fn an_event_names_every_branch_that_it_is_in() {
    let inner = map("maxConcurrency: 0");
    let spec = format!(
        "{{startAt: all, states: {{all: {{type: Map, itemsPath: $, end: true, branches: [{inner}]}}}}}}"
    );
    let run = Harness::new(&spec, &format!("[{}, {}]", items(0), items(1)));
    let last = run.events.lock().pop().unwrap();
    assert_eq!(last.branch_path.as_deref(), Some("all[1]/each[0]"));
}

#[test]
fn item_parameters_see_the_item_and_the_maps_input() {
    let run = Harness::new(&map("itemParameters: {n.$: $$.item, i.$: $$.index, unit.$: $.unit}"), &items(2));
    assert_eq!(run.calls[1].input, Some(json(r#"{"n": 1, "i": 1, "unit": "kg"}"#)));
}

#[test]
fn a_failed_branch_drops_its_siblings_and_a_retry_takes_each_up_where_it_was() {
    let mut run = Harness::new(&map("maxConcurrency: 2"), &items(4));
    run.succeed("a", "10");
    run.succeed("b", "100");
    run.succeed("a", "11");
    let in_flight = run.calls.clone();
    run.fail("b", "Bad");
    assert_eq!(run.error().error_type, error::BRANCH_FAILED);
    assert_eq!(run.error().cause, json(r#"{"branch": "1", "errorType": "Bad", "cause": "why"}"#));
    run.apply(Input::Succeeded { action: in_flight[0].action, result: json("\"late\"") });

    run.retry();
    let steps =
        |calls: &[Call]| BTreeMap::from_iter(calls.iter().map(|call| (call.step, call.input.clone())));
    assert_eq!(steps(&run.calls), steps(&in_flight));
    run.succeed("b", "101");
    for result in ["102", "103"] {
        run.succeed("a", "0");
        run.succeed("b", result);
    }
    assert_eq!(run.output(), "[100,101,102,103]");
}

#[test]
fn a_map_stops_as_soon_as_its_results_are_too_large() {
    let input = serde_json::json!({"items": vec![0; 10_000], "text": "x".repeat(1 << 20)});
    let spec = "{startAt: each, states: {each: {type: Map, itemsPath: $.items, itemParameters: {text.$: $.text}, \
                end: true, branches: [{startAt: a, states: {a: {type: Pass, end: true}}}]}}}";
    let run = Harness::new(spec, &input.to_string());
    assert!(run.error().error_type == error::LIMIT_EXCEEDED && run.run.steps < 30);
}
