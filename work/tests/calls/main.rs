//! Asynchronous calls, from their submission to their end, with scripted functions.

mod accepting;
mod api;
mod delivering;
mod destinations;
mod faults;
mod fixture;
mod ordered;
mod postgres;
