//! The fission.io/v1 kinds, their validation, and the stores that keep them.
//!
//! ```
//! use fissile_resources::{Environment, Query, Resource, Store};
//!
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! let store = Store::in_memory();
//! let mut environment = Environment::named("default", "python");
//! environment.spec.version = 3;
//! environment.spec.runtime.image = "fission/python-env".into();
//! store.create(&environment).await?;
//!
//! store.update("default", "python", |python: &mut Environment| python.spec.pool_size = 2).await?;
//! let all = store.list::<Environment>(&Query::all()).await?;
//! assert_eq!(all[0].spec.effective_pool_size(), 2);
//! # Ok::<(), fissile_resources::Error>(()) }).unwrap();
//! ```

mod duration;
mod error;
mod kind;
mod kinds;
mod pod;
mod quantity;
mod resource;
mod schedule;
pub mod schema;
mod selector;
pub mod store;
mod tenancy;
mod unreadable;
mod validate;

pub use duration::{advice_on_days, parse_duration};
pub use error::{Error, Fault, Faults};
pub use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
pub use kind::Kind;
pub use kinds::*;
pub use pod::{DEFAULT_CONTAINER, function_container};
pub use quantity::{parse_rate, parse_size};
pub use resource::Resource;
pub use schedule::{Schedule, ScheduleError};
pub use selector::{Query, Selector};
pub use store::{Event, Store};
pub use tenancy::{ServedNamespaces, Tenancy, Tenant, TenantProblem};
pub use validate::{
    Validate, is_dns_label, is_subdomain, pooled_variable_fault, validate_change, validate_json,
};
