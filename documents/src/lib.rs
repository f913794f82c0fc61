//! The JSON documents that flow through workflows.
//!
//! A [`Json`] keeps every digit of its numbers, and is cheap to copy. A [`Path`] reads from one or writes
//! into one, a [`Template`] builds a new one, and a [`Decimal`] compares numbers exactly.
//!
//! ```
//! use fissile_documents::{Json, Path};
//!
//! let mut order = Json::parse(r#"{"id": 123456789012345678901}"#)?;
//! "$.payment.state".parse::<Path>()?.write(&mut order, "paid".into())?;
//! assert_eq!(order.to_string(), r#"{"id":123456789012345678901,"payment":{"state":"paid"}}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decimal;
mod json;
mod path;
mod queryable;
mod template;
mod text;

pub use decimal::Decimal;
pub use json::Json;
pub use path::{Path, PathError};
pub use template::{Template, TemplateError};
pub use text::ParseError;
