//! The interpreter, with its inputs given by hand.

mod fan_out;
mod properties;
mod states;

use fissile_resources::{Resource, Validate, Workflow};
use jiff::SignedDuration;

use super::*;

/// A run, with all that it has been given and the calls that it awaits.
struct Harness {
    start: Start,
    run: Run,
    events: Events,
    now: Timestamp,
    inputs: Vec<(Timestamp, Input)>,
    calls: Vec<Call>,
    children: Vec<StartChild>,
}

type Events = Arc<parking_lot::Mutex<Vec<Event>>>;

fn observed_run(start: &Start) -> (Run, Events) {
    let events = Events::default();
    let observed = events.clone();
    (Run::start(start, Box::new(move |event| observed.lock().push(event))).unwrap(), events)
}

fn json(text: &str) -> Json {
    Json::parse(text).unwrap()
}

impl Harness {
    /// An empty input is none.
    fn new(yaml: &str, input: &str) -> Self {
        let mut workflow = Workflow::named("shop", "order");
        let spec: serde_json::Value = serde_saphyr::from_str(yaml).unwrap();
        workflow.spec = serde_json::from_value(spec).unwrap();
        workflow.validate().unwrap();
        let start = Start {
            id: "01".into(),
            workflow: "order".into(),
            at: "2030-01-01T00:00:00Z".parse().unwrap(),
            spec: workflow.spec,
            input: if input.is_empty() { Json::NULL } else { json(input) },
            has_input: !input.is_empty(),
        };
        let (run, events) = observed_run(&start);
        let mut harness =
            Self { now: start.at, start, run, events, inputs: vec![], calls: vec![], children: vec![] };
        harness.take_commands();
        harness
    }

    fn take_commands(&mut self) {
        for command in self.run.take_commands() {
            match command {
                Command::Call(call) => self.calls.push(call),
                Command::StartChild(child) => self.children.push(child),
            }
        }
        self.calls.retain(|call| self.run.awaits(call.action));
    }

    fn apply(&mut self, input: Input) {
        self.run.apply(self.now, &input);
        self.inputs.push((self.now, input));
        self.take_commands();
    }

    /// The oldest call of a state.
    fn call(&self, state: &str) -> Call {
        let call = self.calls.iter().find(|call| call.state == state);
        call.unwrap_or_else(|| panic!("no call of {state} in {:?}, {:?}", self.calls, self.run.end())).clone()
    }

    fn succeed(&mut self, state: &str, result: &str) {
        self.apply(Input::Succeeded { action: self.call(state).action, result: json(result) });
    }

    fn fail(&mut self, state: &str, error_type: &str) {
        self.apply(Input::Failed {
            action: self.call(state).action,
            error: RunError::new(error_type, "why"),
        });
    }

    fn signal(&mut self, name: &str, payload: &str, key: &str) {
        self.apply(Input::Signalled { name: name.into(), payload: json(payload), key: key.into() });
    }

    fn retry(&mut self) {
        self.apply(Input::Retried { parent_action: None });
    }

    /// Goes to the time of the next timer, and says how far that was.
    fn fire_timer(&mut self) -> SignedDuration {
        let (time, input) = self.run.next_timer().unwrap();
        let waited = time.duration_since(self.now);
        self.now = self.now.max(time);
        self.apply(input);
        waited
    }

    fn output(&self) -> String {
        self.run.end().expect("the run has not ended").to_result().unwrap().to_string()
    }

    fn error(&self) -> RunError {
        self.run.end().expect("the run has not ended").to_result().unwrap_err()
    }
}
