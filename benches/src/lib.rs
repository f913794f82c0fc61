//! Benchmarks of router-core and of the whole router.
