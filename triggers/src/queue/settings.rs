//! A trigger's broker settings, and the readers of those that all brokers share.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use fissile_egress::EgressRules;
use fissile_resources::{Secret, parse_duration};

use super::error::BrokerError;

const BYTE_ORDER_MARK: char = '\u{feff}';
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const LEASE_SECONDS: RangeInclusive<u64> = 6..=1800;

/// Keys match in any case and with or without separators, since KEDA writes `bootstrapServers` and
/// its connectors `BOOTSTRAP_SERVERS`. An empty value is an unset one.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Settings {
    /// By canonical key.
    values: BTreeMap<String, String>,
    /// The addresses at which the broker may be.
    pub(super) egress: EgressRules,
}

fn canonical_key(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

impl Settings {
    pub(super) fn set(&mut self, key: &str, value: &str) {
        // Secrets are made from files, which come with a last line break and even a byte-order mark.
        let value = value.trim_start_matches(BYTE_ORDER_MARK).trim_end_matches(['\r', '\n']);
        if !value.is_empty() {
            self.values.insert(canonical_key(key), value.replace("\r\n", "\n"));
        }
    }

    pub(super) fn add_secret(&mut self, secret: &Secret) {
        for (key, value) in secret.data.iter().flatten() {
            self.set(key, &String::from_utf8_lossy(&value.0));
        }
    }

    /// Adds the platform's settings to a trigger's. Where both have a key, the platform's wins.
    pub(super) fn override_with_platform(&mut self, platform: Self, address_keys: &[&str]) {
        // With an address or TLS setting, a trigger could send the platform's credentials elsewhere.
        for key in address_keys.iter().chain(&["ca", "tls"]) {
            self.values.remove(&canonical_key(key));
        }
        // With a `<key>FromEnv` setting, it could copy them into a setting that is visible to it.
        self.values.retain(|key, _| !key.ends_with("fromenv"));

        self.values.extend(platform.values);
        self.egress = EgressRules::unrestricted();
    }

    /// A setting, or the one that KEDA's `<key>FromEnv` points to.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        if let Some(value) = self.get_direct(key) {
            return Some(value);
        }
        let other_key = self.get_direct(&format!("{key}FromEnv"))?;
        self.get_direct(other_key)
    }

    fn get_direct(&self, key: &str) -> Option<&str> {
        self.values.get(&canonical_key(key)).map(String::as_str)
    }

    /// The first of these settings that is there.
    pub(super) fn first_of(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    pub(super) fn require(&self, key: &str) -> Result<&str, BrokerError> {
        self.get(key).ok_or_else(|| BrokerError::Invalid(format!("the setting {key} is missing")))
    }

    /// Parses a setting, trimmed and in lower case. `expected` says what `parser` accepts.
    /// The error quotes the value, so this is not for credentials.
    pub(super) fn parse<T>(
        &self,
        key: &str,
        expected: &str,
        parser: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, BrokerError> {
        let Some(text) = self.get(key) else { return Ok(None) };
        match parser(&text.trim().to_ascii_lowercase()) {
            Some(value) => Ok(Some(value)),
            None => Err(BrokerError::Invalid(format!("the setting {key} is {text:?}; expected {expected}"))),
        }
    }

    pub(super) fn parse_bool(&self, key: &str) -> Result<Option<bool>, BrokerError> {
        self.parse(key, "enable or disable", |text| match text {
            "enable" | "true" => Some(true),
            "disable" | "false" => Some(false),
            _ => None,
        })
    }

    /// Whether a consumer that is new to the broker skips the messages that are already there.
    pub(super) fn starts_at_latest(&self) -> Result<bool, BrokerError> {
        let is_latest = self.parse("offsetResetPolicy", "earliest or latest", |text| match text {
            "earliest" => Some(false),
            "latest" => Some(true),
            _ => None,
        })?;
        Ok(is_latest.unwrap_or(false))
    }

    /// How long the broker waits for a silent daemon before it hands its messages to another.
    pub(super) fn lease_duration(&self) -> Result<Duration, BrokerError> {
        let lease = self.parse("lease", "a duration from 6s to 30m", |text| {
            parse_duration(text).filter(|lease| LEASE_SECONDS.contains(&lease.as_secs()))
        })?;
        Ok(lease.unwrap_or(DEFAULT_LEASE))
    }
}
