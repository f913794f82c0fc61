//! Random workflows, against a plain recursive model of what they compute.
//!
//! Every block of states takes a document `{"n": number}` and gives one.

use std::collections::HashSet;

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::*;

#[derive(Debug)]
enum Block {
    /// Its function adds this, but refuses a multiple of 7. A catch leaves the number as it was.
    Add {
        amount: i64,
        is_caught: bool,
    },
    Wait,
    IfAbove(i64, Vec<Block>),
    /// The results are summed up. A catch leaves the number as it was.
    Parallel {
        branches: Vec<Vec<Block>>,
        is_caught: bool,
    },
    /// Each item is a number to start with. The results are summed up, and a failure counts as 1.
    Map {
        items: Vec<i64>,
        branch: Vec<Block>,
        tolerated_percentage: usize,
        concurrency: usize,
    },
}

fn blocks(random: &mut Rng, depth: u32) -> Vec<Block> {
    let block = |random: &mut Rng| match random.u8(..if depth == 0 { 4 } else { 8 }) {
        0..=2 => Block::Add { amount: random.i64(1..9), is_caught: random.u8(..4) > 0 },
        3 => Block::Wait,
        4 => Block::IfAbove(random.i64(0..20), blocks(random, depth - 1)),
        5 => Block::Parallel {
            branches: (0..random.usize(1..4)).map(|_| blocks(random, depth - 1)).collect(),
            is_caught: random.bool(),
        },
        _ => Block::Map {
            items: (0..random.usize(..5)).map(|_| random.i64(0..30)).collect(),
            branch: blocks(random, depth - 1),
            tolerated_percentage: [0, 50, 100][random.usize(..3)],
            concurrency: random.usize(1..4),
        },
    };
    (0..random.usize(1..4)).map(|_| block(random)).collect()
}

/// It is `None` if the run fails.
fn model(blocks: &[Block], n: i64) -> Option<i64> {
    blocks.iter().try_fold(n, |n, block| match block {
        Block::Add { is_caught, .. } if n % 7 == 0 => is_caught.then_some(n),
        Block::Add { amount, .. } => Some(n + amount),
        Block::Wait => Some(n),
        Block::IfAbove(limit, then) => {
            if n > *limit {
                model(then, n)
            } else {
                Some(n)
            }
        }
        Block::Parallel { branches, is_caught } => {
            branches.iter().map(|branch| model(branch, n)).sum::<Option<i64>>().or(is_caught.then_some(n))
        }
        Block::Map { items, branch, tolerated_percentage, .. } => {
            let results: Vec<_> = items.iter().map(|item| model(branch, *item)).collect();
            let failures = results.iter().filter(|result| result.is_none()).count();
            (failures * 100 <= items.len() * tolerated_percentage)
                .then(|| results.iter().map(|n| n.unwrap_or(1)).sum())
        }
    })
}

fn graph(blocks: &[Block]) -> Value {
    let mut states = Map::from_iter([("end".to_owned(), json!({"type": "Succeed"}))]);
    let start = add_states(blocks, "end".to_owned(), &mut states);
    json!({"startAt": start, "states": states})
}

/// Gives the first of the states.
fn add_states(blocks: &[Block], last: String, states: &mut Map<String, Value>) -> String {
    fn add(states: &mut Map<String, Value>, state: Value) -> String {
        let name = format!("s{}", states.len());
        states.insert(name.clone(), state);
        name
    }
    let task = |name: String, next: &str| json!({"type": "Task", "function": {"name": name}, "retry": {"maxAttempts": 100}, "next": next});
    let catch = |states: &mut Map<String, Value>, is_caught: bool, next: &str| {
        let forget = json!({"type": "Pass", "parameters": {"n.$": "$.n"}, "next": next});
        let catch = is_caught
            .then(|| json!({"errorType": "Fission.All", "resultPath": "$.e", "next": add(states, forget)}));
        Value::from_iter(catch)
    };

    blocks.iter().rev().fold(last, |next, block| {
        let state = match block {
            Block::Add { amount, is_caught } => {
                let mut state = task(format!("add-{amount}"), &next);
                state["catch"] = catch(states, *is_caught, &next);
                state
            }
            Block::Wait => json!({"type": "Wait", "duration": "1s", "next": next}),
            Block::IfAbove(limit, then) => {
                let then = add_states(then, next.clone(), states);
                json!({"type": "Choice", "choices": [{"variable": "$.n", "numericGreaterThan": limit, "next": then}], "default": next})
            }
            Block::Parallel { branches, is_caught } => json!({
                "type": "Parallel", "branches": Value::from_iter(branches.iter().map(|branch| graph(branch))),
                "catch": catch(states, *is_caught, &next), "next": add(states, task("sum".into(), &next)),
            }),
            Block::Map { items, branch, tolerated_percentage, concurrency } => json!({
                "type": "Map", "parameters": items, "itemsPath": "$", "itemParameters": {"n.$": "$$.item"},
                "branches": [graph(branch)], "toleratedFailurePercentage": tolerated_percentage,
                "maxConcurrency": concurrency, "next": add(states, task("sum".into(), &next)),
            }),
        };
        add(states, state)
    })
}

fn answer(call: &Call) -> Input {
    let number = |document: &Json| document.member("n").map_or(1, |n| n.to_string().parse::<i64>().unwrap());
    let input = call.input.as_ref().unwrap();
    let n = match call.function.strip_prefix("add-") {
        Some(_) if number(input) % 7 == 0 => {
            return Input::Failed { action: call.action, error: RunError::new("Seven", "") };
        }
        Some(amount) => number(input) + amount.parse::<i64>().unwrap(),
        None => input.as_array().unwrap().iter().map(number).sum(),
    };
    Input::Succeeded { action: call.action, result: Json::object([("n", n.into())]) }
}

/// What another daemon would do with the stored inputs is what this one has yet to do.
fn assert_replay_agrees(harness: &Harness) {
    let start = serde_json::from_str(&serde_json::to_string(&harness.start).unwrap()).unwrap();
    let inputs: Vec<(Timestamp, Input)> =
        serde_json::from_str(&serde_json::to_string(&harness.inputs).unwrap()).unwrap();
    let (mut replayed, events) = observed_run(&start);
    inputs.iter().for_each(|(at, input)| replayed.apply(*at, input));

    assert_eq!(replayed.take_commands(), Vec::from_iter(harness.calls.iter().cloned().map(Command::Call)));
    assert_eq!((replayed.end(), replayed.next_timer()), (harness.run.end(), harness.run.next_timer()));
    assert_eq!(*events.lock(), *harness.events.lock());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_order_of_answers_failures_and_retries_gives_the_models_result(seed: u64) {
        let mut random = Rng::with_seed(seed);
        let blocks = blocks(&mut random, 3);
        let n = random.i64(1..30);
        let mut harness = Harness::new(&graph(&blocks).to_string(), &format!(r#"{{"n": {n}}}"#));
        let mut finished_steps = HashSet::new();

        while harness.run.end().is_none() {
            prop_assert!(harness.calls.iter().all(|call| !finished_steps.contains(&call.step)));
            let call = random.choice(&harness.calls).cloned();
            let has_timer = harness.run.actions.next_timer().is_some();
            match (random.u8(..40), call) {
                (0, _) => {
                    harness.apply(Input::Cancelled);
                    prop_assert!(harness.calls.is_empty() && harness.run.running_branches == 0);
                    harness.retry();
                }
                (1, _) => assert_replay_agrees(&harness),
                // An input that comes twice changes nothing.
                (2..=4, _) => {
                    let repeatable = |input: &&Input| !matches!(input, Input::Cancelled);
                    let earlier = random.choice(&harness.inputs).map(|(_, input)| input).filter(repeatable).cloned();
                    let events = harness.run.event_count;
                    earlier.into_iter().for_each(|input| harness.apply(input));
                    prop_assert_eq!(harness.run.event_count, events);
                }
                (5..=8, Some(call)) => {
                    harness.apply(Input::Failed { action: call.action, error: RunError::new(error::TIMEOUT, "") });
                }
                (9..=15, _) | (_, None) if has_timer => _ = harness.fire_timer(),
                (_, Some(call)) => {
                    let input = answer(&call);
                    if matches!(input, Input::Succeeded { .. }) {
                        finished_steps.insert(call.step);
                    }
                    harness.apply(input);
                }
                (_, None) => prop_assert!(false, "the run waits for nothing"),
            }
        }

        assert_replay_agrees(&harness);
        let result = harness.run.end().unwrap().to_result().ok().map(|output| output.to_string());
        prop_assert_eq!(result, model(&blocks, n).map(|n| format!(r#"{{"n":{n}}}"#)), "{:?}", blocks);
    }
}
