//! Our HTTP/1.1 response parser against hyper's. The first byte picks the method and the read size.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [choice, wire @ ..] = bytes {
        router_core::forward::fuzz::compare_with_hyper(wire, usize::from(choice & 31), *choice > 224);
    }
});
