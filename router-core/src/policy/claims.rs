//! Checks a token's claims against a policy's rules.

use serde_json::Value;

use super::spec::RequiredClaim;

/// OAuth gives these as one string of words, in place of a list.
const SPACE_SEPARATED: [&str; 2] = ["scope", "scp"];

impl RequiredClaim {
    pub(super) fn is_met_by(&self, claims: &Value) -> bool {
        // Some providers name their claims by URLs, so a name with dots is tried whole first.
        let by_path = || self.name.split('.').fold(claims, |object, key| &object[key]);
        match claims.get(&self.name).unwrap_or_else(by_path) {
            Value::Array(items) => items.iter().any(|item| self.allows(item)),
            Value::String(words) if SPACE_SEPARATED.contains(&self.name.as_str()) => {
                words.split(' ').any(|word| self.allows_text(word))
            }
            single => self.allows(single),
        }
    }

    fn allows(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.allows_text(text),
            Value::Bool(_) | Value::Number(_) => self.allows_text(&value.to_string()),
            _ => false,
        }
    }

    fn allows_text(&self, text: &str) -> bool {
        self.values.iter().any(|value| value == text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_reads_lists_scopes_paths_and_other_types() {
        let claims = json!({
            "groups": ["dev", "ops"],
            "scope": "read write",
            "name": "ops team",
            "realm": {"roles": ["admin"]},
            "https://example.com/tier": 2,
            "verified": true,
        });
        for (name, values, is_met) in [
            ("groups", &["ops"][..], true),
            ("groups", &["qa", "dev"], true),
            ("groups", &["op"], false),
            ("scope", &["write"], true),
            ("name", &["ops"], false),
            ("realm.roles", &["admin"], true),
            ("realm", &["admin"], false),
            ("https://example.com/tier", &["2"], true),
            ("verified", &["true"], true),
            ("absent", &["null", ""], false),
        ] {
            let rule =
                RequiredClaim { name: name.into(), values: values.iter().map(|&it| it.into()).collect() };
            assert_eq!(rule.is_met_by(&claims), is_met, "{name} {values:?}");
        }
    }
}
