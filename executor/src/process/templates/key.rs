//! What a template was made for.

use crate::{EnvironmentPlan, Fingerprint, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TemplateKey {
    /// A template is of no use under other settings.
    pub(crate) settings: Fingerprint,
    /// The archive that a function's template is known to suit. It may suit others too, as after an edit
    /// of the function's own code.
    pub(crate) archive: Option<Fingerprint>,
}

impl TemplateKey {
    pub(crate) fn of_environment(environment: &EnvironmentPlan) -> Self {
        Self { settings: environment.fingerprint, archive: None }
    }

    pub(crate) fn of_function(workload: &Workload) -> Self {
        let environment = workload.environment.fingerprint.to_string();
        let mut parts = vec![&environment, &workload.entry_point];
        for (name, value) in workload.variables_at_load().iter().flat_map(|variables| variables.as_map()) {
            parts.extend([name, value]);
        }
        Self { settings: Fingerprint::of(parts), archive: Some(workload.archive) }
    }
}
