//! Our reading and writing of HTTP/1 responses against hyper's. The first byte picks the method and the read size.

#![no_main]

#[allow(dead_code)]
#[path = "../../http1/tests/reference/mod.rs"]
mod reference;

use http::Method;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, wire @ ..] = bytes else { return };
    let read_size = usize::from(choice % 32);
    // About one input in eight.
    let method = if *choice > 224 { Method::HEAD } else { Method::GET };
    reference::responses::compare(wire, read_size, &method);
});
