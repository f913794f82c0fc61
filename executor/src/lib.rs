//! Decides how many instances of a function to run, and runs them.
