//! Reads a file that holds one Workflow, or only its spec.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, bail};
use fissile_resources::{Faults, Kind, Resource, Workflow, WorkflowState};
use serde_json::{Value, json};

use super::{states_with_fields, values::wrong_types, warnings};
use crate::{
    input,
    specs::{
        convert::SchemaConverter,
        document::{Document, WHOLE_DOCUMENT},
        file::repeated_key_error,
        findings::Findings,
        kinds::{self, Classification},
        variables::{Survey, Variables},
        yaml::{self, Content, Node},
    },
};

/// What a workflow that has no name is validated under.
const ANY_NAME: &str = "workflow";

/// A valid workflow, with the lines of its fields.
pub(crate) struct WorkflowFile {
    /// Its name is empty if neither the file nor the command gives one.
    pub(crate) workflow: Workflow,
    pub(crate) warnings: Vec<String>,
    document: Document,
}

impl WorkflowFile {
    /// `name` replaces the file's own. The error lists the faults, each with its line and state.
    pub(crate) fn read(path: &Path, name: Option<&str>) -> Result<Self> {
        let source = input::read_text(input::file_or_stdin(path), yaml::MAX_FILE_BYTES)?;
        Self::parse(if path == "-" { Path::new("stdin") } else { path }, &source, name)
    }

    fn parse(path: &Path, source: &str, name: Option<&str>) -> Result<Self> {
        let node = only_document(path, source)?;
        let mut findings = Findings::default();
        let mut document = Document::starting_at(path, node.referenced.line());
        document.kind = Kind::WORKFLOW.name.into();

        let has_right_types = convert(&node, source, &mut document, &mut findings)?;
        // What specs only warn of is an unknown field outside the spec.
        findings.errors.append(&mut findings.warnings);
        if has_right_types {
            validate(&mut document, name, &mut findings);
        }
        match &findings.errors[..] {
            [] => {}
            [fault] => bail!("{fault}"),
            faults => bail!("the workflow has {} faults:\n  {}", faults.len(), faults.join("\n  ")),
        }

        warnings::check(&document, &mut findings);
        let mut workflow = Workflow::from_json(&document.value)?;
        fill_in_reference_types(&mut workflow.spec.states);
        Ok(Self { workflow, warnings: findings.warnings, document })
    }

    /// What messages call the file.
    pub(crate) fn name(&self) -> String {
        self.document.file.display().to_string()
    }

    /// Every state with its field, those in branches included.
    pub(crate) fn states(&self) -> Vec<(String, &WorkflowState)> {
        states_with_fields("spec", &self.workflow.spec.states)
    }

    /// The file, line and state of a field.
    pub(crate) fn location_of(&self, field: &str) -> String {
        self.document.location_of(field)
    }
}

fn only_document(path: &Path, source: &str) -> Result<Node> {
    let file = path.display();
    let mut nodes = yaml::parse(path, source)?
        .into_iter()
        .filter(|node| !matches!(node.value, Content::Scalar(Value::Null)));
    let Some(node) = nodes.next() else { bail!("{file}: there is no workflow in it") };
    if let Some(second) = nodes.next() {
        let line = second.referenced.line();
        bail!(
            "{file}:{line}: a second document begins here; give one workflow, \
             or use `fissile spec validate` and `fissile spec apply`"
        );
    }
    if !matches!(node.value, Content::Map(_)) {
        bail!(
            "{file}:{}: expected a Workflow, or a spec with `startAt` and `states`",
            node.referenced.line()
        );
    }
    if let Some(repeated) = yaml::repeated_key(&node) {
        bail!(repeated_key_error(path, repeated));
    }
    Ok(node)
}

/// Gives the document its value and lines, and returns whether all its fields have their types.
fn convert(node: &Node, source: &str, document: &mut Document, findings: &mut Findings) -> Result<bool> {
    let api_version = yaml::text_field(node, "apiVersion");
    let kind = yaml::text_field(node, "kind").unwrap_or(Kind::WORKFLOW.name);
    let schema = match kinds::classify(api_version, Some(kind), true) {
        Classification::Known(known) if known.name == Kind::WORKFLOW.name => &known.schema,
        _ => {
            let group = api_version.map(|version| format!(" of {version}")).unwrap_or_default();
            bail!("{}: this is a {kind}{group}, and no Workflow of fission.io/v1", document.location());
        }
    };

    // Only specs have variables, so a reference stays as it is written.
    let variables = &mut Variables::Survey(&mut Survey::default());
    let mut converter = SchemaConverter { document, findings, source, variables, is_incomplete: false };
    let is_object =
        ["apiVersion", "kind", "metadata", "spec"].iter().any(|key| yaml::field(node, key).is_some());
    document.value = if is_object {
        converter.convert(node, schema, WHOLE_DOCUMENT)
    } else {
        json!({"spec": converter.convert(node, &schema["properties"]["spec"], "spec")})
    };

    let faults = wrong_types(WHOLE_DOCUMENT, &document.value, schema);
    for fault in &faults {
        findings.error(document, &fault.field, &fault.message);
    }
    Ok(faults.is_empty())
}

fn validate(document: &mut Document, name: Option<&str>, findings: &mut Findings) {
    document.value["apiVersion"] = Kind::WORKFLOW.api_version.into();
    document.value["kind"] = Kind::WORKFLOW.name.into();
    if let Some(name) = name {
        document.value["metadata"]["name"] = name.into();
    }
    let mut named = document.value.clone();
    if named["metadata"]["name"].is_null() {
        named["metadata"]["name"] = ANY_NAME.into();
    }

    let Err(Faults(mut faults)) = fissile_resources::validate_json(Kind::WORKFLOW, &named) else { return };
    faults.sort_by_key(|fault| document.line_of(&fault.field));
    for fault in faults {
        if name.is_some() && fault.field == "metadata.name" {
            findings.errors.push(format!("--name: {}", fault.message));
        } else {
            findings.error(document, &fault.field, &fault.message);
        }
    }
}

fn fill_in_reference_types(states: &mut BTreeMap<String, WorkflowState>) {
    for state in states.values_mut() {
        if let Some(function) = &mut state.function {
            function.type_ = "name".to_owned();
        }
        for branch in &mut state.branches {
            fill_in_reference_types(&mut branch.states);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Result<WorkflowFile> {
        WorkflowFile::parse(Path::new("w.yaml"), source, None)
    }

    #[track_caller]
    fn assert_faults(source: &str, expected: &[&str]) {
        let error = read(source).err().expect("it should be refused").to_string();
        let faults: Vec<_> = error.lines().map(str::trim).filter(|line| line.starts_with("w.yaml")).collect();
        assert_eq!(faults.len(), expected.len(), "{error}");
        for (fault, start) in faults.iter().zip(expected) {
            assert!(fault.starts_with(start), "expected {start:?} in:\n{error}");
        }
    }

    #[test]
    fn every_fault_has_its_line_and_state() {
        let source = "\
kind: Workflow
spec:
  startAt: fan
  states:
    fan:
      type: Map
      next: shp
      branches:
        - startAt: x
          states:
            x:
              type: Pass
              nxt: y
    a.b: {type: Succeed, end: true}
";
        assert_faults(
            source,
            &[
                r#"w.yaml:5: state "fan": itemsPath: "#,
                r#"w.yaml:7: state "fan": next: there is no state "shp""#,
                r#"w.yaml:11: state "x" in branch 0 of "fan": must have either `next`"#,
                r#"w.yaml:13: state "x" in branch 0 of "fan": nxt: is not a field"#,
                r#"w.yaml:14: state "a.b": a state's name"#,
                r#"w.yaml:14: state "a.b": end: is not a field"#,
            ],
        );
    }

    #[test]
    fn a_file_of_the_wrong_shape_is_refused() {
        let source = "startAt: a\nstates:\n  a:\n    function: f\n    catch: {next: b}\n    end: 1\n  b:\n";
        assert_faults(
            source,
            &[
                r#"w.yaml:4: state "a": function: must be a map of fields, not "f""#,
                r#"w.yaml:5: state "a": catch: must be a list, not a map"#,
                r#"w.yaml:6: state "a": end: must be true or false, not 1"#,
                r#"w.yaml:7: state "b": must be a map of fields, not empty"#,
            ],
        );
        assert_faults("states:\n  a: {}\n  a: {}\n", &[r#"w.yaml:3: "a" is given twice, on lines 2 and 3"#]);
        assert_faults("startAt: a\n---\nstartAt: b\n", &["w.yaml:3: a second document"]);
        assert_faults("kind: Function\n", &["w.yaml:1: this is a Function"]);
        assert_faults("# nothing\n", &["w.yaml: there is no workflow"]);
    }

    #[test]
    fn text_is_taken_as_it_is_typed() {
        let source = "\
startAt: on
states:
  on:
    type: Choice
    choices: [{variable: $.a, stringEquals: 1.10, next: no}]
    default: 007
  no: {type: Pass, parameters: {Name: 1.5, value: 2, off: null, id: '007'}, end: yes}
  007: {type: Wait, duration: 48h, end: true}
";
        let file = read(source).unwrap();
        let spec = &file.workflow.to_json()["spec"];
        assert_eq!(spec["startAt"], "on");
        assert_eq!(
            spec["states"]["on"]["choices"],
            json!([{"variable": "$.a", "stringEquals": "1.10", "next": "no"}])
        );
        assert_eq!(
            spec["states"]["no"]["parameters"],
            json!({"Name": 1.5, "value": 2, "off": null, "id": "007"})
        );
        assert_eq!(file.warnings.len(), 1);
        assert!(
            file.warnings[0]
                .starts_with(r#"w.yaml:8: state "007": duration: the whole run times out after 24h"#)
        );
    }

    #[test]
    fn likely_mistakes_are_warned_of() {
        let warnings = |fields: &str| {
            let task = format!("{{type: Task, function: {{name: f}}, end: true, {fields}}}");
            read(&format!("startAt: a\nstates:\n  a: {task}\n")).unwrap().warnings
        };
        let catch = |first, second| {
            format!("catch: [{{errorType: {first}, next: a}}, {{errorType: {second}, next: a}}]")
        };
        for (fields, expected) in [
            ("inputPath: '$.rows[*]'", "inputPath: gives one value"),
            ("resultPath: null", "resultPath: is empty"),
            ("parameters: {rows: [{id: $.id}]}", "parameters: \"id\" is the text"),
            ("retryOn: [Busy]", "retryOn: has no effect"),
            ("retry: {maxAttempts: 2}, retryOn: [States.ALL]", "retryOn[0]: no error"),
            (&catch("Fission.Timeuot", "Own"), "catch[0].errorType: no error"),
            (&catch("Fission.All", "Own"), "catch[1]: is never reached"),
        ] {
            let found = warnings(fields);
            let expected = format!("w.yaml:3: state \"a\": {expected}");
            assert!(found.len() == 1 && found[0].starts_with(&expected), "{fields}: {found:?}");
        }
        for fields in [
            "inputPath: '$.rows[?(@.id == 1)]', resultPath: $.a",
            "parameters: {id.$: $.id, price: $5}",
            "retry: {maxAttempts: 2}, retryOn: [Busy]",
            &catch("Fission.Timeout", "Fission.All"),
        ] {
            assert_eq!(warnings(fields), [""; 0], "{fields}");
        }
    }

    #[test]
    fn a_parameter_that_would_change_is_refused() {
        let source =
            |value| format!("startAt: a\nstates:\n  a: {{type: Pass, end: true, parameters: [{value}]}}");
        let long =
            ["9223372036854775808", "123456789012345678901234567890", "0.10000000000000000001", "1e999"];
        for value in ["no", "On", "007", "0x1F", "1_000", ".inf"].into_iter().chain(long) {
            assert_faults(&source(value), &[r#"w.yaml:3: state "a": parameters[0]: "#]);
        }
        for value in ["True", "-9223372036854775808", "1.50", "1e3", "0", "'123456789012345678901234567890'"]
        {
            assert!(read(&source(value)).is_ok(), "{value}");
        }
    }
}
