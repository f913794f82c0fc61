//! Gives a container function its address and token for calls. It has no load to get them at.
//!
//! The token is in a Secret, so those who may only view Deployments and pods can't read it. The Secret is
//! named after the token and never changes. So the daemon needs no right to edit or delete Secrets, and a
//! new signing secret changes the pods' spec, which replaces them. It is deleted with its function.

use std::collections::BTreeMap;

use fissile_resources::Function;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, Secret, SecretKeySelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::labels::{MANAGED_BY_LABEL, identity_labels, owner_reference};
use crate::calls::{TOKEN_VARIABLE, URL_VARIABLE};
use crate::{CallAccess, Fingerprint};

const TOKEN_KEY: &str = "token";

/// Adds the two variables to the function's container, and returns the Secret that one of them refers to.
pub(super) fn add_call_variables(container: &mut Value, function: &Function, calls: &CallAccess) -> Secret {
    let token = calls.token(function);
    let secret_name = format!("fissile-token-{}", Fingerprint::of([&token]));

    let reference = SecretKeySelector { name: secret_name.clone(), key: TOKEN_KEY.into(), optional: None };
    let source = EnvVarSource { secret_key_ref: Some(reference), ..EnvVarSource::default() };
    let ours = [
        EnvVar { name: URL_VARIABLE.into(), value: Some(calls.url(function)), value_from: None },
        EnvVar { name: TOKEN_VARIABLE.into(), value: None, value_from: Some(source) },
    ];
    // Ours come first, so that the function's own can refer to them. One of the same name replaces ours.
    let own = container["env"].as_array().cloned().unwrap_or_default();
    let kept = ours.iter().filter(|ours| own.iter().all(|variable| variable["name"] != ours.name));
    container["env"] = kept.map(|variable| json!(variable)).chain(own.iter().cloned()).collect();

    let mut labels = identity_labels("function", function);
    labels.insert(MANAGED_BY_LABEL.into(), "fissile".into());
    Secret {
        metadata: ObjectMeta {
            name: Some(secret_name),
            labels: Some(labels),
            owner_references: Some(vec![owner_reference(function)]),
            ..ObjectMeta::default()
        },
        data: Some(BTreeMap::from([(TOKEN_KEY.into(), ByteString(token.into_bytes()))])),
        immutable: Some(true),
        ..Secret::default()
    }
}

#[cfg(test)]
mod tests {
    use fissile_resources::Resource;

    use super::*;

    fn add(signing_secret: &[u8]) -> (Value, Secret) {
        let calls = CallAccess::new("http://calls:8892".parse().unwrap(), signing_secret);
        let mut container = json!({"env": [{"name": "STOCK", "value": "$(FISSILE_CALL_URL)/stock"}]});
        let secret = add_call_variables(&mut container, &Function::named("shop", "cart"), &calls);
        (container, secret)
    }

    #[test]
    fn the_token_is_only_in_a_secret_whose_name_follows_it() {
        let (container, secret) = add(b"first");
        let reference = json!({"secretKeyRef": {"name": secret.metadata.name, "key": "token"}});
        let expected = json!([
            {"name": "FISSILE_CALL_URL", "value": "http://calls:8892/fission-function/shop"},
            {"name": "FISSILE_CALL_TOKEN", "valueFrom": reference},
            {"name": "STOCK", "value": "$(FISSILE_CALL_URL)/stock"},
        ]);
        assert_eq!(container["env"], expected);
        assert!(secret.data.unwrap()["token"].0.starts_with(b"fissile1:shop:cart:"));

        assert_eq!(add(b"first").0, container);
        assert_ne!(add(b"second").0, container);
    }
}
