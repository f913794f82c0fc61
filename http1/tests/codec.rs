//! The codec on chosen messages, and on seeded mutations of them, with hyper as the reference.

mod reference;

use bytes::BytesMut;
use fissile_http1::{Malformed, RequestParser, ResponseParser};
use http::{HeaderMap, Method};
use reference::{
    requests::{self, MAX_HEAD_BYTES},
    responses::{self, AcceptedBy},
};

const BOTH: AcceptedBy = AcceptedBy { ours: true, hyper: true };
const GET: &str = "GET /a?b HTTP/1.1\r\nHost: a\r\nX-Empty:\r\nX-A: 1\r\nX-A: 2\r\n\r\n";
const POST: &str = "POST / HTTP/1.1\r\nHost: a\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";

/// Each leaves its connection open.
const REQUESTS: [&str; 8] = [
    GET,
    "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\ncontent-length: 5\r\n\r\nhello\r\n",
    "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nhe\r\nA;x=y\r\n0123456789\r\n0\r\n\r\n",
    "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1 \r\na\r\n00\r\nT: v\r\nHost: b\r\n\r\n",
    "PUT / HTTP/1.1\nHost: a\nExpect: 100-continue\nTE: trailers\nContent-Length: 1\n\nx",
    "GET http://a/b HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n",
    "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n",
    "PROPFIND /caf\u{e9} HTTP/1.1\r\nHost: a\r\nConnection: x\r\nX: \u{e9}\r\n\r\n",
];

const RESPONSES: [&str; 9] = [
    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nX-A: 1\r\nX-A: 2\r\nX-Empty:\r\n\r\nhello",
    "\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\ncontent-length: 2\r\n\r\nhi",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\nA;x=y\r\n0123456789\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\nContent-Length: 9\r\n\r\n1\r\na\r\n0\r\nT: v\r\n\r\n",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.0 200 OK\r\n\r\nuntil the connection closes",
    "HTTP/1.1 204 No Content\r\n\r\n",
    "HTTP/1.1 304 Not Modified\r\nContent-Length: 70\r\n\r\n",
    "HTTP/1.1 200\nConnection: close, x-hop\nX-Hop: 1\nContent-Length: 1\n\nx",
];

/// The end of a head and a body, whose framing is unclear in a request and in a response alike.
fn unclear_framings() -> Vec<String> {
    let mut endings: Vec<String> = [
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "Content-Length: 1, 1\r\n\r\na",
        "Content-Length: +1\r\n\r\na",
        "Content-Length:\r\n\r\n",
        "Content-Length: 99999999999999999999\r\n\r\na",
        "Content-Length : 1\r\n\r\na",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: identity\r\n\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "X: a\r\n Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "X: a\rTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ]
    .map(String::from)
    .into();
    for body in [
        "\r\n\r\n",
        "1\r\nab\r\n0\r\n\r\n",
        "1\na\r\n0\r\n\r\n",
        "1\r\na\n0\r\n\r\n",
        "1;a\nb\r\nx\r\n0\r\n\r\n",
        "0x1\r\na\r\n0\r\n\r\n",
        "fffffffffffffffff\r\n",
        "0\r\n\n",
        "0\r\nT: v\n\n",
        "0\r\nT: v\r\n\n",
        "0\r\nGET / HTTP/1.1\r\n\r\n",
    ] {
        endings.push(format!("{CHUNKED}{body}"));
    }
    endings
}

fn refusal_of(wire: &[u8]) -> Option<Malformed> {
    let (mut parts, ()) = http::Request::new(()).into_parts();
    RequestParser::new(MAX_HEAD_BYTES).parse(&mut BytesMut::from(wire), &mut parts).err()
}

fn mutate(wire: &mut Vec<u8>, random: &mut fastrand::Rng) {
    const TROUBLESOME_BYTES: &[u8] = b"\r\n :;,0 1fA<\t\x00\xff";
    let position = random.usize(..wire.len());
    let byte = TROUBLESOME_BYTES[random.usize(..TROUBLESOME_BYTES.len())];
    match random.u8(..3) {
        0 => wire[position] = byte,
        1 => wire.insert(position, byte),
        _ => _ = wire.remove(position),
    }
}

#[test]
fn reads_and_writes_valid_requests_as_hyper_does() {
    for read_size in [1, 3, 7, 100] {
        let (ours, hypers_count) = requests::compare(REQUESTS.concat().as_bytes(), read_size);
        assert_eq!((ours.len(), hypers_count), (REQUESTS.len(), REQUESTS.len()));
        assert_eq!(ours[2].body.data, b"he0123456789");
        assert_eq!(ours[3].body.trailers["t"], "v");
    }
}

#[test]
fn reads_and_writes_valid_responses_as_hyper_does() {
    for wire in RESPONSES {
        for (read_size, method) in [(1, Method::GET), (7, Method::GET), (3, Method::HEAD)] {
            assert_eq!(responses::compare(wire.as_bytes(), read_size, &method), BOTH, "{wire:?}");
        }
    }
}

#[test]
fn refuses_an_ambiguous_request_behind_any_other() {
    let mut ambiguous: Vec<_> = unclear_framings().iter().map(|ending| format!("{POST}{ending}")).collect();
    ambiguous.extend([
        format!("{POST}Content-Length: 5\r\n{CHUNKED}0\r\n\r\n"),
        format!("{POST}Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
        format!("POST / HTTP/1.0\r\nConnection: keep-alive\r\n{CHUNKED}0\r\n\r\n"),
        format!("{POST}Host: b\r\n\r\n"),
        "GET / HTTP/1.1\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nHost: \u{e9}\r\n\r\n".into(),
    ]);
    let upgrade = "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

    for request in &ambiguous {
        assert_eq!(requests::compare(format!("{request}{GET}").as_bytes(), 5).0, [], "{request:?}");
        for earlier in REQUESTS.into_iter().chain([upgrade]) {
            let wire = format!("{earlier}{request}{GET}");
            assert_eq!(requests::compare(wire.as_bytes(), 5).0.len(), 1, "{wire:?}");
        }
    }
}

#[test]
fn refuses_a_response_whose_framing_is_unclear_or_cut_short() {
    let cut_short = ["Content-Length: 5\r\n\r\nabc".into(), format!("{CHUNKED}1\r\na\r\n")];
    let too_large = format!("X: {}\r\n\r\n", "a".repeat(200_000));
    for ending in unclear_framings().into_iter().chain(cut_short).chain([too_large]) {
        let wire = format!("HTTP/1.1 200 OK\r\n{ending}");
        assert!(!responses::compare(wire.as_bytes(), 1, &Method::GET).ours, "{ending:.80?}");
    }
}

#[test]
fn escapes_targets_and_nothing_else() {
    let bait = "GET /< H\r\n\r\n";
    let rest = format!(" HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{bait}", bait.len());
    let wire = [b"POST /\"<`\xc3\xa9\xe9?`\"\xc3\xa9>?\xc3", rest.as_bytes()].concat().repeat(2);
    let (ours, _) = requests::compare(&wire, 1);
    assert_eq!(ours.len(), 2);
    for request in ours {
        assert_eq!(request.target, "/\"%3C%60é%E9?`%22é%3E?%C3");
        assert_eq!(request.body.data, bait.as_bytes());
    }
}

#[test]
fn a_head_is_refused_just_past_each_limit() {
    let of_length = |length: usize| format!("{POST}X: {}\r\n\r\n", "a".repeat(length - POST.len() - 7));
    let with_fields = |count: usize| format!("{POST}{}\r\n", "X: 1\r\n".repeat(count - 1));
    let with_target = |length: usize| format!("GET /{} HTTP/1.0\r\n\r\n", "a".repeat(length - 1));
    for (wire, expected) in [
        (of_length(MAX_HEAD_BYTES), None),
        (of_length(MAX_HEAD_BYTES + 1), Some(Malformed::TooLarge)),
        (with_fields(256), None),
        (with_fields(257), Some(Malformed::TooLarge)),
        (with_target(65_534), None),
        (with_target(65_535), Some(Malformed::TargetTooLong)),
    ] {
        assert_eq!(refusal_of(wire.as_bytes()), expected, "{} bytes", wire.len());
    }
}

#[test]
fn another_protocol_is_refused_without_waiting_for_a_blank_line() {
    let tls_handshake = b"\x16\x03\x01\x02\x00";
    assert!(refusal_of(tls_handshake).is_some());

    let mut greeting = BytesMut::from("SSH-2.0-OpenSSH\r\n");
    assert!(ResponseParser::default().parse(&mut greeting, &Method::GET, &mut HeaderMap::new()).is_err());
}

#[test]
fn never_disagrees_with_hyper_on_mutated_requests() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut compared = 0;
    for _ in 0..3000 {
        let mut wire = REQUESTS[random.usize(..REQUESTS.len())].as_bytes().to_vec();
        mutate(&mut wire, &mut random);
        wire.extend_from_slice(GET.as_bytes());
        let (ours, hypers_count) = requests::compare(&wire, random.usize(1..9));
        compared += usize::from(ours.len() == 2 && hypers_count == 2);
    }
    assert!(compared > 500, "only {compared} mutants were compared");
}

#[test]
fn never_disagrees_with_hyper_on_mutated_responses() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut compared = 0;
    for _ in 0..3000 {
        let mut wire = RESPONSES[random.usize(..RESPONSES.len())].as_bytes().to_vec();
        mutate(&mut wire, &mut random);
        let method = if random.u8(..8) == 0 { Method::HEAD } else { Method::GET };
        compared += usize::from(responses::compare(&wire, random.usize(1..9), &method) == BOTH);
    }
    assert!(compared > 500, "only {compared} mutants were compared");
}
