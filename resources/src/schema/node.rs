//! Adds keywords and CEL rules to a CRD's schema.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// CEL for the stored value, in an update.
const OLD: &str = "oldSelf.value()";

/// The schema of one value in an object.
pub(super) struct Node<'a> {
    pub(super) schema: &'a mut Value,
}

impl Node<'_> {
    /// The schema at a dotted path below this one. `*` steps into a list.
    pub(super) fn at(&mut self, path: &str) -> Node<'_> {
        let mut schema = &mut *self.schema;
        for key in path.split('.') {
            schema = match key {
                "*" => &mut schema["items"],
                key => &mut schema["properties"][key],
            };
        }
        Node { schema }
    }

    /// Declares a field of a free-form object, such as a podspec, since a rule sees only declared fields.
    /// Whatever else is in the object is stored as before, and so is a `null`.
    pub(super) fn declare(&mut self, key: &str, mut schema: Value) -> Node<'_> {
        schema["nullable"] = true.into();
        let field = &mut self.schema["properties"][key];
        *field = schema;
        Node { schema: field }
    }

    /// Sets an OpenAPI keyword.
    pub(super) fn set(&mut self, keyword: &str, value: impl Into<Value>) -> &mut Self {
        self.schema[keyword] = value.into();
        self
    }

    /// Allows these strings, and `""`, which is unset.
    pub(super) fn one_of(&mut self, choices: &[&str]) -> &mut Self {
        self.set("enum", [&[""], choices].concat())
    }

    /// Lets server-side apply merge this list's items by a field, which no two of them may share.
    pub(super) fn keyed_by(&mut self, key: &str) -> &mut Self {
        // A key must be required or have a default. With a default, a stored item that lacks it can be read.
        self.at("*").at(key).set("type", "string").set("default", "");
        self.set("x-kubernetes-list-type", "map").set("x-kubernetes-list-map-keys", [key])
    }

    /// Adds a CEL rule on a string or a boolean. A stored value that breaks it may stay as it is.
    pub(super) fn scalar_rule(&mut self, rule: &str, message: &str) -> &mut Self {
        self.add_rule("", rule, message, &format!("self == {OLD}"))
    }

    /// Refuses any change to a string or a number.
    pub(super) fn immutable(&mut self) -> &mut Self {
        let validation = json!({"rule": "self == oldSelf", "message": "can't be changed"});
        self.set("x-kubernetes-validations", json!([validation]))
    }

    /// Adds a CEL rule on an object, whose message is about `field`, or about the object if that is empty.
    /// A stored object that breaks the rule may go on breaking it.
    pub(super) fn rule(&mut self, field: &str, rule: &str, message: &str) -> &mut Self {
        self.add_rule(field, rule, message, &format!("!({})", rule.replace("self", OLD)))
    }

    /// Like [`Self::rule`], for a rule whose cost grows with its input. The server knows no bound on the size
    /// of the old value, and won't run such a rule on it. So a stored object may go on breaking it only while
    /// the fields that the rule reads stay the same. None of them may hold objects, which CEL can fail to
    /// compare.
    pub(super) fn unbounded_rule(&mut self, field: &str, rule: &str, message: &str) -> &mut Self {
        let is_same = |key| {
            format!("(has(self.{key}) ? has({OLD}.{key}) && self.{key} == {OLD}.{key} : !has({OLD}.{key}))")
        };
        let unchanged: Vec<_> = fields_read_by(rule).into_iter().map(is_same).collect();
        self.add_rule(field, rule, message, &unchanged.join(" && "))
    }

    /// Kubernetes' own ratcheting lets a stored value break a rule only while that whole value stays the
    /// same. For a rule on the spec, that would refuse every edit. So each rule has its own condition,
    /// `is_ratcheted`.
    fn add_rule(&mut self, field: &str, rule: &str, message: &str, is_ratcheted: &str) -> &mut Self {
        let mut validation = json!({
            "rule": format!("({rule}) || (oldSelf.hasValue() && {is_ratcheted})"),
            "optionalOldSelf": true,
            "message": message,
        });
        if !field.is_empty() {
            validation["fieldPath"] = format!(".{field}").into();
        }
        match &mut self.schema["x-kubernetes-validations"] {
            Value::Array(all) => all.push(validation),
            none => *none = json!([validation]),
        }
        self
    }
}

/// Each `name` that a rule has as `self.name` or `self.?name`.
fn fields_read_by(rule: &str) -> BTreeSet<&str> {
    let uses = rule.split("self.").skip(1).map(|rest| rest.trim_start_matches('?'));
    uses.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()).collect()
}
