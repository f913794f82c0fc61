//! Turns the JSON Schema that `schemars` derives into a structural schema, the dialect that CRDs use.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

/// The structural schema of a type.
pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::openapi3().with_transform(RecursiveTransform(make_structural));
    // A CRD can't hold references.
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn make_structural(schema: &mut Schema) {
    let keywords = schema.ensure_object();
    keywords.shift_remove("title");
    // The API server would write a default into every stored object.
    keywords.shift_remove("default");
    // The API server drops a `null` from a field that isn't nullable, which is how we read one too.
    keywords.shift_remove("nullable");

    if keywords.contains_key("x-kubernetes-preserve-unknown-fields") {
        return;
    }
    // Only a `serde_json::Value` has no type. Unless it is marked as above, it holds Kubernetes objects such as a podspec.
    let is_object = *keywords.entry("type").or_insert("object".into()) == "object";
    let is_map = keywords.contains_key("additionalProperties");
    if is_object && !is_map {
        keywords.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
}
