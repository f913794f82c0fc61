//! Templates: runtime processes that serve nothing, and fork hosts that do.
//!
//! [`template`] is one such process. [`fork`] asks it for a host, and watches that host. [`cache`] keeps
//! a template for each environment, and one for each function whose dependencies are slow to import, each
//! under a [`key`].

mod cache;
mod fork;
mod key;
mod template;

pub(super) use self::cache::{TEMPLATE_START_TIMEOUT, TemplateCache, TemplateOwner};
pub(super) use self::fork::{ForkPackage, ForkedProcess};
pub(super) use self::key::TemplateKey;
pub(super) use self::template::{PreloadedCode, Template};
