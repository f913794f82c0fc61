//! Asynchronous calls, from their submission to their end, with scripted functions.

mod accepting;
mod api;
mod delivering;
mod destinations;
mod faults;
mod fixture;
mod lookups;
mod ordered;
mod postgres;
