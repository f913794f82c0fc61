//! The names of groups.

use fissile_resources::{ExecutorType, Resource};

use super::labels::truncate_name;
use crate::{EnvironmentPlan, Name};

// With their hyphens, these make the 63 characters that a Service's name and a label may have.
const STEM_LENGTH: usize = 46;
const UID_LENGTH: usize = 8;
const FINGERPRINT_LENGTH: usize = 7;

/// The two names that a plan's group may have. A later owner of the same name gets neither.
pub(super) struct GroupNames {
    /// It is the same for all of an owner's plans.
    pub(super) plain: Name,
    /// It is for a function's plan that runs beside the one which has the plain name.
    pub(super) with_fingerprint: Name,
}

impl GroupNames {
    pub(super) fn of(plan: &EnvironmentPlan) -> Self {
        let plain = match &plan.dedicated {
            Some(dedicated) => {
                // A version's name ends in `-v<sequence>`.
                let sequence = dedicated.version.as_ref().and_then(|version| version.rsplit('-').next());
                let suffix = sequence.map(|sequence| format!("-{sequence}")).unwrap_or_default();
                plain_name(dedicated.function.spec.executor(), &*dedicated.function, &suffix)
            }
            None => plain_name(ExecutorType::Poolmgr, &*plan.resource, ""),
        };

        let fingerprint = &plan.fingerprint.to_string()[..FINGERPRINT_LENGTH];
        Self {
            with_fingerprint: Name::new(plan.namespace_of_pods(), &format!("{plain}-{fingerprint}")),
            plain: Name::new(plan.namespace_of_pods(), &plain),
        }
    }
}

fn plain_name(executor: ExecutorType, owner: &impl Resource, suffix: &str) -> String {
    let stem = format!("{}-{}-{}", executor.as_str(), owner.name(), owner.namespace()).replace('.', "-");
    let stem = truncate_name(&stem, STEM_LENGTH.saturating_sub(suffix.len()));
    let uid: String = owner.uid().chars().filter(char::is_ascii_alphanumeric).take(UID_LENGTH).collect();
    format!("{stem}-{uid}{suffix}")
}
