//! The rules that objects must keep. Every fault names its field.
//!
//! A cluster checks most of them by the CRDs' own rules, in `schema/rules.rs`. It can't check all, and
//! holds objects from before those rules, so reconcilers check what they read, too.

mod access;
mod check;
mod durable;
mod function;
mod names;
mod other_kinds;
mod pod;
mod reference;
mod route;
mod variables;
mod versions;
mod workflow;

use serde_json::Value;

use self::check::Check;
pub use self::names::{is_dns_label, is_subdomain};
pub use self::variables::pooled_variable_fault;
use crate::{
    AccessPolicy, CanaryConfig, ConfigMap, Environment, Faults, FissionTenant, Function, FunctionAlias,
    FunctionRevision, FunctionVersion, HttpTrigger, Kind, KubernetesWatchTrigger, MessageQueueTrigger,
    Package, Recorder, Resource, Secret, TimeTrigger, Workflow, WorkflowRun,
};

/// A kind that has rules.
pub trait Validate: Resource {
    /// Every rule that the object breaks, among those that keep a stored object from being acted on.
    fn validate(&self) -> Result<(), Faults>;
}

/// Gives each kind its function of rules.
macro_rules! validators {
    ($($type:ident => $rules:path,)*) => {
        $(impl Validate for $type {
            fn validate(&self) -> Result<(), Faults> {
                let mut check = Check::new(self.namespace());
                check.metadata(self.meta());
                $rules(&mut check, self);
                check.finish()
            }
        })*

        /// Checks the shape and all the rules of an object of one of [`Kind::STORED`], before it is stored.
        pub fn validate_json(kind: Kind, object: &Value) -> Result<(), Faults> {
            $(if kind == $type::KIND {
                let object: $type = crate::resource::decode_strictly(object)?;
                let mut check = Check::new(object.namespace());
                check.is_write = true;
                check.metadata(object.meta());
                $rules(&mut check, &object);
                return check.finish();
            })*
            Err(Faults::one("kind", format!("{} is not a kind that Fissile keeps", kind.name)))
        }
    };
}

validators! {
    Environment => other_kinds::environment,
    Package => other_kinds::package,
    Function => function::function,
    FunctionVersion => versions::version,
    FunctionAlias => versions::alias,
    FunctionRevision => versions::revision,
    HttpTrigger => route::http_trigger,
    AccessPolicy => access::policy,
    FissionTenant => access::tenant,
    TimeTrigger => other_kinds::time_trigger,
    MessageQueueTrigger => other_kinds::message_queue_trigger,
    KubernetesWatchTrigger => other_kinds::watch_trigger,
    CanaryConfig => other_kinds::canary,
    Recorder => other_kinds::recorder,
    Workflow => workflow::workflow,
    WorkflowRun => workflow::run,
    Secret => other_kinds::secret,
    ConfigMap => other_kinds::config_map,
}

/// Checks that an update leaves alone what can't be changed.
pub fn validate_change(kind: Kind, old: &Value, new: &Value) -> Result<(), Faults> {
    let immutable: &[&str] = match kind {
        Kind::ENVIRONMENT => &["/spec/version"],
        Kind::FUNCTION_VERSION | Kind::WORKFLOW_RUN => &["/spec"],
        Kind::TENANT => &["/spec/namespace"],
        Kind::FUNCTION_ALIAS => &["/spec/functionName"],
        Kind::SECRET | Kind::CONFIG_MAP if old["immutable"] == true => {
            &["/immutable", "/data", "/binaryData", "/stringData"]
        }
        _ => &[],
    };
    match immutable.iter().find(|field| old.pointer(field) != new.pointer(field)) {
        Some(field) => Err(Faults::one(field[1..].replace('/', "."), "can't be changed")),
        None => Ok(()),
    }
}
