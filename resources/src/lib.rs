//! The fission.io/v1 kinds, their validation, and the stores that keep them.
