//! Our reading and writing of HTTP/1 requests against hyper's. The first byte picks the read size.

#![no_main]

#[allow(dead_code)]
#[path = "../../http1/tests/reference/mod.rs"]
mod reference;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [read_size, wire @ ..] = bytes else { return };
    reference::requests::compare(wire, usize::from(*read_size));
});
