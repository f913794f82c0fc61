//! Carries durable work to the daemon, which stores it. The router keeps none of it.
//!
//! `body` reads a request's body whole, within a budget. `client` calls the daemon's service `Work`, and
//! `refusal` is the answer when either of them fails. `paths` says which requests are for the API.

mod body;
mod client;
mod paths;
mod refusal;

pub(crate) use body::BodyBudget;
pub(crate) use client::{WorkClient, to_work_header};
pub(crate) use paths::{is_api_path, is_state_path};
pub(crate) use refusal::Refusal;
