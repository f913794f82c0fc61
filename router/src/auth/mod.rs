//! Decides who may send requests.
//!
//! On the public listeners, with `--auth`, `login` trades a password for a `token` and requires one of
//! every other request, and `login_limit` slows down guessing. On the internal listener, `signature`
//! requires every request to be signed. On the call listener, `function_token` requires a function's token.

mod function_token;
mod login;
mod login_limit;
mod signature;
mod token;

pub(crate) use function_token::{TokenError, TokenVerifier};
pub(crate) use login::{Login, LoginVerdict};
pub(crate) use signature::{SignatureVerifier, signature_refusal};
