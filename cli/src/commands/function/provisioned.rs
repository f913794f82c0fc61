//! The flags that keep a function's instances warm, and how that setting is shown.

use std::collections::BTreeMap;

use clap::Args;
use fissile_resources::{Function, FunctionSpec, ProvisionedWindow};

use crate::arguments::flags::set_if_given;

const WINDOW_KEYS: [&str; 4] = ["name", "start", "duration", "target"];

#[derive(Args)]
#[command(next_help_heading = "Provisioned concurrency")]
pub(crate) struct ProvisionedFlags {
    /// Instances to keep warm, under poolmgr. 0 without a schedule removes the setting
    #[arg(long, value_name = "N")]
    provisioned_concurrency: Option<u32>,
    /// A period with a target of its own, such as 'name=office;start=0 8 * * 1-5;duration=9h;target=6'.
    /// In an update, these replace all earlier ones, and '' removes them
    #[arg(long, value_name = "WINDOW", value_parser = window)]
    provisioned_schedule: Vec<Window>,
}

/// `None` for the empty text.
#[derive(Clone)]
struct Window(Option<ProvisionedWindow>);

/// The schedule and the duration are checked with the rest of the function.
fn window(text: &str) -> Result<Window, String> {
    if text.is_empty() {
        return Ok(Window(None));
    }

    let mut fields = BTreeMap::new();
    for part in text.split(';').filter(|part| !part.trim().is_empty()) {
        let (key, value) = part.split_once('=').ok_or_else(|| format!("{part:?} is not KEY=VALUE"))?;
        let key = key.trim();
        if !WINDOW_KEYS.contains(&key) {
            return Err(format!("{key:?} is not one of {}", WINDOW_KEYS.join(", ")));
        }
        if fields.insert(key, value.trim()).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }

    let field = |key| fields.get(key).copied().ok_or_else(|| format!("{key} is missing"));
    let target: u32 = field("target")?.parse().map_err(|_| "target must be a number, 0 or more")?;
    Ok(Window(Some(ProvisionedWindow {
        name: field("name")?.into(),
        start: field("start")?.into(),
        duration: field("duration")?.into(),
        target: target.into(),
        ..ProvisionedWindow::default()
    })))
}

impl ProvisionedFlags {
    pub(super) fn apply(&self, spec: &mut FunctionSpec) {
        let has_schedule = !self.provisioned_schedule.is_empty();
        if !has_schedule && self.provisioned_concurrency.is_none() {
            return;
        }

        let mut provisioned = spec.provisioned_concurrency.take().unwrap_or_default();
        set_if_given(&mut provisioned.target, &self.provisioned_concurrency);
        if has_schedule || self.provisioned_concurrency == Some(0) {
            let windows = self.provisioned_schedule.iter().filter_map(|Window(window)| window.clone());
            provisioned.windows = windows.collect();
        }
        if provisioned.target > 0 || !provisioned.windows.is_empty() {
            spec.provisioned_concurrency = Some(provisioned);
        }
    }
}

/// The warm instances and the target that is in effect, such as `2/6`. Empty without the setting.
pub(super) fn ready_of_target(function: &Function) -> String {
    if function.spec.provisioned_concurrency.is_none() {
        return String::new();
    }
    format!("{}/{}", function.status.provisioned_ready, function.status.provisioned_target)
}

/// The base and each window. Empty without the setting.
pub(super) fn summary(spec: &FunctionSpec) -> String {
    let Some(provisioned) = &spec.provisioned_concurrency else { return String::new() };
    let mut parts = vec![provisioned.target.to_string()];
    for ProvisionedWindow { name, start, duration, target, .. } in &provisioned.windows {
        parts.push(format!("{target} for {duration} from '{start}' ({name})"));
    }
    parts.join("; ")
}
