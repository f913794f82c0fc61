//! Lock-free routing and request holding for proxies that scale from zero.
