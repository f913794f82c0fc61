//! Function archives: pack, unpack, keep, serve and prune.
