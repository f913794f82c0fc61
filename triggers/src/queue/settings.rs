//! A trigger's broker settings, gathered from its metadata and from secrets.

use std::{collections::BTreeMap, time::Duration};

use fissile_resources::{Secret, parse_duration};

use super::broker::BrokerError;

/// Keys match in any case and with or without separators, since KEDA writes `bootstrapServers` and
/// its connectors `BOOTSTRAP_SERVERS`. An empty value is an unset one.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Settings(BTreeMap<String, String>);

fn canonical(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

impl Settings {
    /// Secrets are made from files, which come with a last line break and even a byte-order mark.
    pub(super) fn set(&mut self, key: &str, value: &str) {
        let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if !value.is_empty() {
            self.0.insert(canonical(key), value.replace("\r\n", "\n"));
        }
    }

    pub(super) fn add_secret(&mut self, secret: &Secret) {
        for (key, value) in secret.data.iter().flatten() {
            self.set(key, &String::from_utf8_lossy(&value.0));
        }
    }

    /// Adds the platform's settings, which win. What could redirect its credentials or copy them
    /// into another setting is dropped first.
    pub(super) fn put_under(&mut self, platform: Self, address_keys: &[&str]) {
        let guarded: Vec<_> = address_keys.iter().chain(&["ca", "tls"]).map(|key| canonical(key)).collect();
        self.0.retain(|key, _| !key.ends_with("fromenv") && !guarded.contains(key));
        self.0.extend(platform.0);
    }

    /// A setting, or the one that KEDA's `<key>FromEnv` points to.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let direct = |key: &str| self.0.get(&canonical(key)).map(String::as_str);
        direct(key).or_else(|| direct(direct(&format!("{key}FromEnv"))?))
    }

    /// The first of these settings that is there.
    pub(super) fn any(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    pub(super) fn require(&self, key: &str) -> Result<&str, BrokerError> {
        self.get(key).ok_or_else(|| BrokerError::Invalid(format!("the setting {key} is missing")))
    }

    /// Reads a setting that isn't secret with `parse`. `expected` says what that accepts.
    pub(super) fn read<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, BrokerError> {
        let invalid =
            |text| BrokerError::Invalid(format!("the setting {key} is {text:?}; expected {expected}"));
        let read = |text| parse(&str::trim(text).to_ascii_lowercase()).ok_or_else(|| invalid(text));
        self.get(key).map(read).transpose()
    }

    pub(super) fn switch(&self, key: &str) -> Result<Option<bool>, BrokerError> {
        self.read(key, "enable or disable", |text| match text {
            "enable" | "true" => Some(true),
            "disable" | "false" => Some(false),
            _ => None,
        })
    }

    /// Whether a consumer that is new to the broker skips the messages that are already there.
    pub(super) fn starts_at_latest(&self) -> Result<bool, BrokerError> {
        let policy = self.read("offsetResetPolicy", "earliest or latest", |text| match text {
            "earliest" => Some(false),
            "latest" => Some(true),
            _ => None,
        });
        Ok(policy?.unwrap_or(false))
    }

    /// How long the broker waits for a silent daemon before it hands its messages to another.
    pub(super) fn lease(&self) -> Result<Duration, BrokerError> {
        let lease = self.read("lease", "a duration from 6s to 30m", |text| {
            parse_duration(text).filter(|lease| (6..=1800).contains(&lease.as_secs()))
        });
        Ok(lease?.unwrap_or(Duration::from_secs(30)))
    }
}
