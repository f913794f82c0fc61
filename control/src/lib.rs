//! Fissile's control daemon: resource API, feed server and executor.
