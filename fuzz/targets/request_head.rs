//! The router's scan for `Content-Length` against httparse. The first byte picks the read size.

#![no_main]

#[allow(dead_code)]
#[path = "../../router/src/framing.rs"]
mod framing;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [size, wire @ ..] = bytes else { return };
    let mut scanner = framing::HeadScanner::default();
    wire.chunks(usize::from(*size).max(1)).for_each(|piece| scanner.scan(piece));
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    if let Ok(httparse::Status::Complete(_)) = request.parse(wire) {
        let declared =
            request.headers.iter().any(|header| header.name.eq_ignore_ascii_case("content-length"));
        assert_eq!(scanner.saw_length, declared);
    }
});
