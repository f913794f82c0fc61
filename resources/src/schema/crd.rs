//! The CustomResourceDefinitions.

use serde_json::{Value, json};

use super::{columns::columns, kinds::schema, node::Node, rules};
use crate::Kind;

/// The CustomResourceDefinition of a `fission.io` kind. Its schema is [`schema`] with list keys and rules.
pub fn crd(kind: Kind) -> Value {
    let mut schema = schema(kind);
    rules::add(kind, &mut Node { schema: &mut schema });

    let mut printer_columns = Vec::new();
    for (name, path) in columns(kind) {
        printer_columns.push(json!({"name": name, "type": "string", "jsonPath": path}));
    }
    printer_columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));

    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group())},
        "spec": {
            "group": kind.group(),
            "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": kind.name,
                "listKind": format!("{}List", kind.name),
                "plural": kind.plural,
                "singular": kind.to_string(),
                "shortNames": kind.short_names,
                "categories": ["fission"],
            },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": printer_columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
