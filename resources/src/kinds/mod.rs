//! The `fission.io/v1` kinds. Each is an [`Object`] with a spec of its own.
//!
//! Fields hold what was written, with `""` and 0 for unset. Methods give the values in effect.
//!
//! Every struct follows three rules, for the sake of Fission's tools and CRDs:
//!
//! - A field that is missing or `null` reads as its default, because Go writes `null` for an empty map or
//!   list.
//! - A field is left out while it has its default, unless Fission's CRDs require the key.
//! - Unknown fields are kept in `extra`, and written back.

mod access_policy;
mod alias;
mod common;
mod environment;
mod fields;
mod function;
mod http_trigger;
mod invocation;
mod object;
mod package;
mod provisioned;
mod recorder;
mod revision;
mod state;
mod tenant;
mod triggers;
mod version;
mod workflow;
mod workflow_run;
mod workflow_state;

pub use access_policy::*;
pub use alias::*;
pub use common::*;
pub use environment::*;
pub(crate) use fields::METHODS;
pub use function::*;
pub use http_trigger::{CorsConfig, HttpTrigger, HttpTriggerSpec, IngressConfig};
pub(crate) use http_trigger::{RESERVED_PATHS, ROOT_NEEDS_PREFIX};
pub use invocation::*;
pub use object::{Object, Spec};
pub use package::*;
pub use provisioned::*;
pub use recorder::*;
pub use revision::*;
pub use state::*;
pub use tenant::*;
pub use triggers::*;
pub use version::*;
pub use workflow::*;
pub use workflow_run::*;
pub use workflow_state::*;
