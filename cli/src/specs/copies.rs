//! Tells the copies of a spec directory apart. Other values in a name or a namespace make another copy.

use std::collections::{BTreeMap, BTreeSet};

use fissile_resources::Kind;
use serde_json::Value;

use super::{contents::Specs, key::ObjectKey, object::SpecObject, template};
use crate::json;

/// The JSON of an object's [`NamingValues`], if it has any.
pub(super) const APPLIED_WITH_ANNOTATION: &str = "fissile/applied-with";

/// The variables in an object's name and namespace, with their values.
pub(super) type NamingValues = BTreeMap<String, String>;

pub(super) fn naming_values(specs: &Specs, object: &SpecObject) -> NamingValues {
    let templates = name_template(object).into_iter().chain(namespace_template(object));
    let values = templates.flat_map(template::names).filter_map(|name| specs.values.get_key_value(name));
    values.map(|(name, text)| (name.clone(), text.clone())).collect()
}

pub(super) fn applied_with(object: &Value) -> NamingValues {
    let annotation = json::text(&object["metadata"]["annotations"][APPLIED_WITH_ANNOTATION]);
    serde_json::from_str(&annotation).unwrap_or_default()
}

/// Whether the copy that made an object with `other` may also make one with `own`. An object records only
/// the variables of its own name, so its copy may have any value for the rest.
pub(super) fn may_be_of_one_copy(own: &NamingValues, other: &NamingValues) -> bool {
    own.iter().all(|(name, text)| other.get(name).is_none_or(|other_text| other_text == text))
}

/// The names and namespaces in the specs that have variables, as they are written.
pub(super) struct NameTemplates<'a> {
    names: Vec<(Kind, &'a str)>,
    namespaces: BTreeSet<&'a str>,
}

impl<'a> NameTemplates<'a> {
    pub(super) fn of(specs: &'a Specs) -> Self {
        let names = specs.objects.iter().filter_map(|object| Some((object.kind, name_template(object)?)));
        let namespaces = specs.objects.iter().filter_map(namespace_template);
        Self { names: names.collect(), namespaces: namespaces.collect() }
    }

    /// Whether one of them may have taken the place of this object's name or namespace.
    pub(super) fn fit(&self, key: &ObjectKey) -> bool {
        self.names.iter().any(|(kind, name)| *kind == key.kind && template::fits_name(name, &key.name))
            || self.namespaces.iter().any(|namespace| template::fits_name(namespace, &key.namespace))
    }
}

fn name_template(object: &SpecObject) -> Option<&str> {
    Some(&object.document.substituted.get("metadata.name")?.written)
}

fn namespace_template(object: &SpecObject) -> Option<&str> {
    let namespace = object.document.substituted.get("metadata.namespace")?;
    (!object.has_command_namespace).then_some(&namespace.written)
}
