//! The flags of `spec.state`, and how `describe` shows it.

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use fissile_resources::{FunctionSpec, StateSpec};

use crate::{
    arguments::{
        flags::{Switch, set_if_given},
        values,
    },
    output,
};

#[derive(Args)]
#[command(next_help_heading = "State")]
pub(super) struct StateFlags {
    /// Give the function a keyspace. --state=false takes it away, and keeps its keys
    #[arg(long, value_name = "BOOL", switch())]
    state: Option<bool>,
    /// The keyspace, which functions of a namespace may share [default: the function's name]
    #[arg(long, value_name = "NAME")]
    state_keyspace: Option<String>,
    /// The most keys [default: 10000]
    #[arg(long, value_name = "N")]
    state_max_keys: Option<u32>,
    /// The longest value, at most 10485760 [default: 262144]
    #[arg(long, value_name = "BYTES")]
    #[arg(value_parser = value_parser!(u32).range(0..=i64::from(StateSpec::LARGEST_VALUE_BYTES)))]
    state_max_value_bytes: Option<u32>,
    /// How long a key lasts unless its write says otherwise [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_setting)]
    state_ttl: Option<String>,
    /// Where a request has the key that ties it to an instance; '' turns that off
    #[arg(long, value_name = "SOURCE", value_parser = ["header", "queryparam", ""])]
    state_sticky_source: Option<String>,
    /// The name of that header or query parameter
    #[arg(long, value_name = "NAME")]
    state_sticky_name: Option<String>,
}

impl StateFlags {
    pub(super) fn apply(&self, spec: &mut FunctionSpec) -> Result<()> {
        match self.state {
            Some(true) => _ = spec.state.get_or_insert_default(),
            Some(false) => spec.remove_state(),
            None => {}
        }
        let Some(state) = &mut spec.state else {
            ensure!(self.state.is_some() || !self.has_settings(), "the --state-* flags need --state");
            return Ok(());
        };

        set_if_given(&mut state.keyspace, &self.state_keyspace);
        set_if_given(&mut state.max_keys, &self.state_max_keys);
        set_if_given(&mut state.max_value_bytes, &self.state_max_value_bytes);
        set_if_given(&mut state.default_ttl, &self.state_ttl);
        match (self.state_sticky_source.as_deref(), self.state_sticky_name.as_deref()) {
            (None, None) => {}
            (Some(""), _) | (None, Some("")) => state.sticky = None,
            _ => {
                let sticky = state.sticky.get_or_insert_default();
                set_if_given(&mut sticky.source, &self.state_sticky_source);
                set_if_given(&mut sticky.name, &self.state_sticky_name);
                let is_complete = !sticky.source.is_empty() && !sticky.name.is_empty();
                ensure!(is_complete, "give both --state-sticky-source and --state-sticky-name");
            }
        }
        Ok(())
    }

    fn has_settings(&self) -> bool {
        let texts =
            [&self.state_keyspace, &self.state_ttl, &self.state_sticky_source, &self.state_sticky_name];
        texts.iter().any(|flag| flag.is_some())
            || self.state_max_keys.is_some()
            || self.state_max_value_bytes.is_some()
    }
}

/// The values in effect, for the function with this name.
pub(super) fn summary(state: &StateSpec, function: &str) -> String {
    let mut text = format!(
        "keyspace {}; up to {} keys of {} bytes",
        state.effective_keyspace(function),
        state.effective_max_keys(),
        state.effective_max_value_bytes()
    );
    if let Some(ttl) = state.effective_default_ttl() {
        text += &format!("; keys last {}", output::show_duration(ttl));
    }
    if let Some(sticky) = &state.sticky {
        text += &format!("; sticky by {} {}", sticky.source, sticky.name);
    }
    text
}
