//! Fissile's bundled language runtimes.
