//! Runs, through their API, on a real store and with scripted functions.

mod api;
mod children;
mod faults;
mod fixture;
mod steps;
mod triggers;
mod waits;
