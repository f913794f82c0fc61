//! Calls a function for a trigger or a queue.
//!
//! An [`Invoker`] makes one attempt, and its [`InvokeError`] says whether the function ran.
//! [`RouterInvoker`] is the one that sends signed requests to a router. A [`RetryPolicy`] decides what
//! follows an error.

mod error_chain;
mod invoker;
mod retry;
mod router;
#[cfg(feature = "testing")]
pub mod testing;

pub use error_chain::error_chain;
pub use invoker::{Failure, FunctionResponse, Invocation, InvokeError, Invoker};
pub use retry::{Attempts, Decision, GiveUp, RetryPolicy};
pub use router::{RouterInvoker, RouterInvokerError};
