//! What can be wrong with a function, alias, route, policy or endpoint that a control plane describes.

use super::function_name::FunctionName;

pub(crate) const MAX_TEMPLATE_BYTES: usize = 4096;
pub(crate) const MAX_PARAMETERS: usize = 32;
pub(crate) const MAX_SEGMENTS: usize = 128;

/// The cause of a [`Refusal`](crate::Refusal).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The route's path is not a valid template.
    #[error(transparent)]
    Template(#[from] TemplateError),
    /// The route names a method that HTTP doesn't define.
    #[error("unknown method {0:?}")]
    Method(String),
    /// The route or alias has no target with a weight above 0.
    #[error("the weights total 0")]
    NoWeight,
    /// The alias's name has no colon.
    #[error("an alias must be named <function>:<alias>")]
    UnqualifiedAlias,
    /// Text that is sent in a header holds a control character.
    #[error("{0:?} can't be sent in a header")]
    HeaderText(String),
    /// The endpoint's function has not been put.
    #[error("function {0} is unknown")]
    UnknownFunction(FunctionName),
    /// The endpoint's id is in use with another address or function.
    #[error("the id belongs to another instance")]
    IdReused,
    /// One of the policy's rules makes no sense.
    #[error("{0}")]
    Policy(String),
}

/// Why a template was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// It doesn't start with `/`.
    #[error("the path must start with '/'")]
    NotAbsolute,
    /// It is longer than 4,096 bytes, or has more than 128 segments or 32 parameters.
    #[error(
        "the path may have at most {MAX_TEMPLATE_BYTES} bytes, {MAX_SEGMENTS} segments and {MAX_PARAMETERS} parameters"
    )]
    TooLarge,
    /// A brace has no partner.
    #[error("the path has unbalanced braces")]
    UnbalancedBraces,
    /// A parameter's name is not made of letters, digits, `_` and `-`, with single dots between them.
    #[error(
        "parameter name {0:?} must consist of letters, digits, '_' and '-', with single dots between them"
    )]
    InvalidName(String),
    /// Two parameters would be sent in the same header.
    #[error("parameter {0:?} appears twice")]
    DuplicateName(String),
    /// A parameter's expression doesn't compile.
    #[error("invalid regular expression: {0}")]
    InvalidRegex(String),
}
