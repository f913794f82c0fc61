//! Lays a user's podspec or container over ours.

use serde_json::Value;

use super::api::text;

/// Merges a PodSpec, a Container or a part of one into `base`.
///
/// Objects merge by key, and a null or an empty string changes nothing. Containers merge by name, and
/// one without a name stands for the first. Variables, volumes, mounts, ports and pull secrets replace
/// their namesakes. `tolerations` and `envFrom` add up, and any other list is replaced.
pub fn merge(base: &mut Value, overlay: &Value) {
    merge_field("", base, overlay);
}

fn merge_field(field: &str, base: &mut Value, overlay: &Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay.iter().filter(|(_, value)| !value.is_null()) {
                match base.get_mut(key) {
                    Some(known) => merge_field(key, known, value),
                    None => _ = base.insert(key.clone(), value.clone()),
                }
            }
        }
        (Value::Array(base), Value::Array(overlay)) => merge_list(field, base, overlay),
        (_, overlay) if overlay.is_null() || overlay == "" => {}
        (base, overlay) => *base = overlay.clone(),
    }
}

fn merge_list(field: &str, base: &mut Vec<Value>, overlay: &[Value]) {
    let key = match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => "name",
        "volumeMounts" => "mountPath",
        "ports" => "containerPort",
        "tolerations" | "envFrom" => return base.extend_from_slice(overlay),
        _ if overlay.is_empty() => return,
        _ => return *base = overlay.to_vec(),
    };
    let nested = matches!(field, "containers" | "initContainers");
    for item in overlay.iter().filter(|item| item.is_object()) {
        let nameless = field == "containers" && text(&item[key]).is_empty();
        match base.iter_mut().find(|known| nameless || known[key] == item[key]) {
            Some(known) if nested => merge(known, item),
            Some(known) => *known = item.clone(),
            None => base.push(item.clone()),
        }
    }
}
