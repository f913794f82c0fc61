//! Routing.

mod template;

pub use template::{Template, TemplateError};
