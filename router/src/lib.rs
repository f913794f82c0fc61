//! Fissile's router: listeners and workers around router-core.
