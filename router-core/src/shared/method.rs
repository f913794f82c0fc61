//! The HTTP methods that routes may name, numbered so that a set of them fits in a few bits.

pub(crate) const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE"];

/// The position in [`METHODS`], or one past the end for any other method.
pub(crate) fn method_index(method: &str) -> usize {
    METHODS.iter().position(|known| *known == method).unwrap_or(METHODS.len())
}

/// Whether a route with these methods takes every method, even those that a route can't name.
///
/// It does if it names all of [`METHODS`]. Fission's resources have no other way to say so.
pub(crate) fn is_any_method(methods: &[String]) -> bool {
    METHODS.iter().all(|known| methods.iter().any(|method| method == known))
}
