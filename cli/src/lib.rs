//! A fast function platform that runs Fission's functions unchanged.
