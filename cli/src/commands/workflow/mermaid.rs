//! Draws a workflow as a Mermaid `stateDiagram-v2`.
//!
//! States get numbered ids, because a name may be one of Mermaid's keywords, or be used in several branches.
//! The workflow's own text is only ever in labels, where [`escape`] makes it inert.

use std::collections::BTreeMap;

use fissile_resources::{ChoiceCondition, ChoiceRule, WorkflowSpec, WorkflowState};
use fissile_workflows::StateOutcome;
use serde_json::Value;

use super::documents;

const STYLES: [(StateOutcome, &str, &str); 4] = [
    (StateOutcome::Running, "running", "fill:#cfe2ff,stroke:#0a58ca"),
    (StateOutcome::Succeeded, "succeeded", "fill:#d1e7dd,stroke:#146c43"),
    (StateOutcome::Failed, "failed", "fill:#f8d7da,stroke:#b02a37"),
    (StateOutcome::Abandoned, "abandoned", "fill:#e2e3e5,stroke:#6c757d"),
];

/// `outcomes` colours the states that a run has entered, which are named like `fan/0/step`.
pub(super) fn diagram(spec: &WorkflowSpec, outcomes: &BTreeMap<String, StateOutcome>) -> String {
    let mut diagram = Diagram { lines: vec!["stateDiagram-v2".to_owned()], depth: 1, names: Vec::new() };
    diagram.add_graph("", &spec.start_at, &spec.states);

    for (outcome, class, style) in STYLES {
        let has_outcome = |number: &usize| outcomes.get(&diagram.names[*number]) == Some(&outcome);
        let ids: Vec<_> = (0..diagram.names.len()).filter(has_outcome).map(id).collect();
        if !ids.is_empty() {
            diagram.add_line(format!("classDef {class} {style}"));
            diagram.add_line(format!("class {} {class}", ids.join(",")));
        }
    }
    diagram.lines.join("\n")
}

struct Diagram {
    lines: Vec<String>,
    depth: usize,
    /// The full name of each state, by the number in its id.
    names: Vec<String>,
}

fn id(number: usize) -> String {
    format!("s{number}")
}

impl Diagram {
    fn add_line(&mut self, line: String) {
        self.lines.push("  ".repeat(self.depth) + &line);
    }

    fn add_graph(&mut self, prefix: &str, start_at: &str, states: &BTreeMap<String, WorkflowState>) {
        let mut ids = BTreeMap::new();
        for name in states.keys() {
            ids.insert(name.as_str(), id(self.names.len()));
            self.names.push(format!("{prefix}{name}"));
        }
        for (name, state) in states {
            self.add_state(&ids[name.as_str()], prefix, name, state);
        }

        if let Some(first) = ids.get(start_at) {
            self.add_line(format!("[*] --> {first}"));
        }
        for (name, state) in states {
            let from = &ids[name.as_str()];
            for (target, label) in transitions(state) {
                let Some(to) = ids.get(target) else { continue };
                let label = label.map(|text| format!(": {}", escape(&text))).unwrap_or_default();
                self.add_line(format!("{from} --> {to}{label}"));
            }
            if state.end || matches!(state.type_.as_str(), "Succeed" | "Fail") {
                self.add_line(format!("{from} --> [*]"));
            }
        }
    }

    fn add_state(&mut self, id: &str, prefix: &str, name: &str, state: &WorkflowState) {
        let declaration = format!("state \"{} ({})\" as {id}", escape(name), escape(&summary(state)));
        if state.branches.is_empty() {
            return self.add_line(declaration);
        }

        self.open(declaration);
        let has_several = state.branches.len() > 1;
        for (index, branch) in state.branches.iter().enumerate() {
            if has_several {
                self.open(format!("state \"branch {index}\" as {id}_{index}"));
            }
            self.add_graph(&format!("{prefix}{name}/{index}/"), &branch.start_at, &branch.states);
            if has_several {
                self.close();
            }
        }
        self.close();
    }

    fn open(&mut self, declaration: String) {
        self.add_line(declaration + " {");
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.add_line("}".to_owned());
    }
}

/// A state's type, and what it calls, waits for or fails with.
fn summary(state: &WorkflowState) -> String {
    let function = state.function.as_ref().map(|function| function.qualified_name()).unwrap_or_default();
    let subjects = [
        ("", &function),
        ("workflow ", &state.workflow),
        ("", &state.items_path),
        ("", &state.duration),
        ("until ", &state.until),
        ("until ", &state.until_path),
        ("signal ", &state.signal),
        ("signal ", &state.signal_path),
        ("", &state.error_type),
    ];
    match subjects.into_iter().find(|(_, subject)| !subject.is_empty()) {
        Some((noun, subject)) => format!("{} {noun}{subject}", state.type_),
        None => state.type_.clone(),
    }
}

/// The states that it may lead to, each with its label. A name is empty if its field is unset.
fn transitions(state: &WorkflowState) -> Vec<(&str, Option<String>)> {
    let mut transitions = vec![(state.next.as_str(), None)];
    for rule in &state.choices {
        transitions.push((&rule.next, Some(documents::brief(rule_text(rule)))));
    }
    transitions.push((&state.default, Some("otherwise".to_owned())));
    for catch in &state.catch {
        transitions.push((&catch.next, Some(format!("catch {}", catch.error_type))));
    }
    transitions
}

fn rule_text(rule: &ChoiceRule) -> String {
    let join = |conditions: &[ChoiceCondition], word| {
        conditions.iter().map(condition_text).collect::<Vec<_>>().join(word)
    };
    match &rule.not {
        Some(negated) => format!("not ({})", condition_text(negated)),
        None if !rule.and.is_empty() => join(&rule.and, " and "),
        None if !rule.or.is_empty() => join(&rule.or, " or "),
        None => condition_text(&rule.condition),
    }
}

fn condition_text(condition: &ChoiceCondition) -> String {
    let is = |holds: bool, what: &str| format!("is {}{what}", if holds { "" } else { "not " });
    let compare = |operator: &str, operand: &Option<Value>| Some(format!("{operator} {}", operand.as_ref()?));
    let tests = [
        condition.string_equals.as_ref().map(|text| format!("= {text:?}")),
        condition.boolean_equals.map(|value| format!("= {value}")),
        compare("=", &condition.numeric_equals),
        compare(">", &condition.numeric_greater_than),
        compare("<", &condition.numeric_less_than),
        condition.is_present.map(|holds| is(holds, "present")),
        condition.is_null.map(|holds| is(holds, "null")),
    ];
    format!("{} {}", condition.variable, tests.into_iter().flatten().next().unwrap_or_default())
}

/// Writes as an entity, such as `#58;`, whatever Mermaid could read as its own syntax, Markdown or HTML.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        let is_plain = match character {
            // Any line that has `direction` and then a space may set the diagram's direction.
            ' ' => !escaped.to_ascii_lowercase().ends_with("direction"),
            // Two of these begin a formula.
            '$' => !escaped.ends_with('$'),
            // Emphasis can't begin inside a word, and a list or a rule only at the start.
            '_' | '-' => escaped.ends_with(char::is_alphanumeric),
            '.' | ',' | '=' | '(' | ')' | '/' => true,
            _ => character.is_alphanumeric(),
        };
        if is_plain {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn branches_nest_and_a_run_colours_the_states_that_it_has_entered() {
        let leaf = json!({"startAt": "state", "states": {"state": {"type": "Succeed"}}});
        let map = json!({"type": "Map", "itemsPath": "$.rows", "branches": [leaf], "end": true});
        let spec = json!({"startAt": "fan", "states": {
            "fan": {
                "type": "Parallel",
                "branches": [leaf, {"startAt": "each", "states": {"each": map}}],
                "catch": [{"errorType": "Fission.All", "next": "state"}],
                "end": true,
            },
            "state": {"type": "Fail", "errorType": "Late"},
        }});
        let outcomes =
            [("fan".into(), StateOutcome::Running), ("fan/1/each/0/state".into(), StateOutcome::Failed)];

        let expected = r#"stateDiagram-v2
  state "fan (Parallel)" as s0 {
    state "branch 0" as s0_0 {
      state "state (Succeed)" as s2
      [*] --> s2
      s2 --> [*]
    }
    state "branch 1" as s0_1 {
      state "each (Map $.rows)" as s3 {
        state "state (Succeed)" as s4
        [*] --> s4
        s4 --> [*]
      }
      [*] --> s3
      s3 --> [*]
    }
  }
  state "state (Fail Late)" as s1
  [*] --> s0
  s0 --> s1: catch Fission.All
  s0 --> [*]
  s1 --> [*]
  classDef running fill:#cfe2ff,stroke:#0a58ca
  class s0 running
  classDef failed fill:#f8d7da,stroke:#b02a37
  class s4 failed"#;
        assert_eq!(diagram(&serde_json::from_value(spec).unwrap(), &outcomes.into()), expected);
    }

    #[test]
    fn text_in_a_label_stays_text() {
        assert_eq!(escape("ship_it-2 é"), "ship_it-2 é");
        assert_eq!(escape("\"}\n<b>%%;#1;"), "#34;#125;#10;#60;b#62;#37;#37;#59;#35;1#59;");
        assert_eq!(escape("_a_ $$x Direction LR"), "#95;a_ $#36;x Direction#32;LR");
    }
}
