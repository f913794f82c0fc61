//! Asynchronous calls.
//!
//! [`submit`] stores a call as a job in a [`Lane`], with an [`Envelope`] as its header. [`dispatch`]
//! delivers the jobs, and writes an `outcome` on each. [`routes`] shows and changes them.

mod api;
mod dispatch;
mod envelope;
mod lane;
mod metrics;
mod missing;
mod options;
mod origin;
mod outcome;
mod publication;
mod submit;

pub use self::api::{cancel_jobs, routes};
pub use self::dispatch::dispatch;
pub use self::envelope::{CallRecord, Condition, Envelope, ResponseTopic, Ticket, retry_policy};
pub use self::lane::Lane;
pub use self::missing::{Missing, Targets};
pub use self::options::option_value;
pub use self::origin::RunOrigin;
pub use self::outcome::{dead_letter, last_cause};
pub use self::publication::publication;
pub use self::submit::{public_share, submit};
