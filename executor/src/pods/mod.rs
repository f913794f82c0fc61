//! The backend for Kubernetes: hosts are pods, and outlive the daemon.
//!
//! Each environment's pool, and each revision of a newdeploy or container function, is a *group*: a
//! Deployment and its pods, with an autoscaler for a function. A function has one Service, which leads to the
//! group that serves.
//!
//! Watches keep the groups in memory, and
//! hosts are claimed from there, so a cold start that finds a ready pod waits for no call to the API
//! server. Each group has one task that scales its Deployment, and relabels and deletes its pods.
//!
//! | Files | Job |
//! |---|---|
//! | `backend`, `config` | [`Pods`], which the executor calls, and its settings |
//! | `claim`, `load`, `adopt` | Start a host, load a function into it, and take over an earlier leader's hosts |
//! | `watch` | Record the cluster's changes |
//! | `reconcile`, `due`, `api` | Write our changes when they are due, with a limit on the calls |
//! | `cluster`, `group`, `observed`, `summary` | What is known of the cluster, of a group, of its objects and of a pod |
//! | `cache` | The pods, for the rest of the daemon |
//! | `desired`, `call_token`, `names`, `template`, `labels`, `merge`, `security` | Turn a plan into Kubernetes objects |

mod adopt;
mod api;
mod backend;
mod cache;
mod call_token;
mod claim;
mod cluster;
mod config;
mod desired;
mod due;
#[cfg(test)]
mod fault_tests;
#[cfg(test)]
mod golden;
mod group;
mod labels;
mod load;
mod merge;
mod names;
mod observed;
mod reconcile;
mod security;
mod summary;
mod template;
#[cfg(test)]
mod tests;
mod watch;
#[cfg(test)]
mod watch_tests;

pub use self::backend::Pods;
pub use self::cache::PodCache;
pub use self::config::Config;
pub use self::labels::{LABEL_SELECTOR, inherited_annotations, owner_namespace};
pub(crate) use self::labels::{annotations_from, inherited_labels};
pub use self::merge::merge;
pub use self::security::{demands_restricted, mounts_token, restrict};
pub use self::summary::function_container;
pub use self::template::{FETCHER_CONTAINER, add_pull_secret, install_fetcher};
