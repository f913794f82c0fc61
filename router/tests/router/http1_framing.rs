//! Where requests and responses begin and end on a caller's HTTP/1 connection.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{harness::*, wire::*};

#[tokio::test]
async fn pipelined_requests_keep_their_order() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    let chunked = request("POST", "/f/3", "Transfer-Encoding: chunked\r\n", "") + "1\r\nc\r\n0\r\n\r\n";
    let requests = [get("/f/1"), request("POST", "/f/2", "", "b"), chunked, request("POST", "/f/4", "", "d")];
    let mut caller = router.call(requests.concat()).await;
    for (start, end) in
        [("GET /1 ", "\r\n\r\n"), ("POST /2 ", "\nb"), ("POST /3 ", "\nc"), ("POST /4 ", "\nd")]
    {
        let echoed = caller.message().await.unwrap();
        assert!(echoed.text().starts_with(start) && echoed.text().ends_with(end), "{}", echoed.text());
    }
}

#[tokio::test]
async fn after_an_ordinary_request_ambiguous_framing_and_http2_are_still_refused() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    let ambiguous = request("POST", "/f", "Transfer-Encoding: chunked\r\n", "0\r\n\r\n");
    for second in [&*ambiguous, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let mut caller = router.call(get("/f") + second).await;
        assert_eq!(caller.message().await.unwrap().status(), 200);
        assert!(caller.message().await.is_none_or(|refusal| refusal.status() == 400));
        assert_eq!(caller.until_closed().await, 0);
    }
}

#[tokio::test]
async fn each_kind_of_response_is_framed_so_that_the_next_can_follow() {
    let instance = Instance::new().await.serve(async |mut wire| {
        while let Some(Message { head, .. }) = wire.message().await {
            let body = if head.starts_with("HEAD") { "" } else { "2\r\nok\r\n0\r\n\r\n" };
            wire.send(match head.split(' ').nth(1).unwrap() {
                "/204" => "HTTP/1.1 204 No Content\r\nx-own-name: 1\r\n\r\n".into(),
                "/304" => "HTTP/1.1 304 Not Modified\r\nEtag: \"a\"\r\n\r\n".into(),
                "/empty" => "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".into(),
                "/length" => format!("HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n{body}"),
                _ => format!("{CHUNKED}{body}"),
            })
            .await;
        }
    });
    let router = Router::warm(&[], instance).await;
    let mut caller = Wire::to(router.public()).await;
    for (method, path, length, coding, body) in [
        ("GET", "/f/204", None, None, ""),
        ("GET", "/f/304", None, None, ""),
        ("GET", "/f/empty", Some("0"), None, ""),
        ("GET", "/f/length", Some("12"), None, "2\r\nok\r\n0\r\n\r\n"),
        ("GET", "/f/chunked", None, Some("chunked"), "ok"),
        ("HEAD", "/f/length", Some("12"), None, ""),
        ("HEAD", "/f/chunked", None, None, ""),
        ("HEAD", "/missing", Some("19"), None, ""),
        ("GET", "/missing", Some("19"), None, "404 page not found\n"),
    ] {
        caller.send(request(method, path, "", "")).await;
        let reply = if method == "HEAD" { caller.head().await } else { caller.message().await }.unwrap();
        let framing = (reply.header("Content-Length"), reply.header("Transfer-Encoding"));
        assert_eq!((framing, reply.text()), ((length, coding), body), "{method} {path}");
        assert!(reply.head.starts_with("HTTP/1.1 ") && reply.header("Date").is_some(), "{}", reply.head);
    }
}

#[tokio::test]
async fn http_1_0_stays_open_only_on_request_and_a_cut_body_is_reset() {
    let instance = Instance::new().await.serve(async |mut wire| {
        while let Some(Message { head, .. }) = wire.message().await {
            match head.split(' ').nth(1).unwrap() {
                "/sized" => wire.send(OK).await,
                "/chunked" => wire.send(format!("{CHUNKED}2\r\nok\r\n0\r\n\r\n")).await,
                _ => {
                    wire.send(format!("{CHUNKED}2\r\nok\r\n")).await;
                    return;
                }
            };
        }
    });
    let router = Router::warm(&[], instance).await;
    let kept_alive = |path| format!("GET /f/{path} HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");

    let mut caller = router.call(kept_alive("sized") + &kept_alive("chunked")).await;
    assert_eq!(caller.message().await.unwrap().header("Connection"), Some("keep-alive"));
    let unsized_head = caller.head().await.unwrap();
    assert_eq!(
        (unsized_head.header("Connection"), unsized_head.header("Transfer-Encoding")),
        (Some("close"), None)
    );
    let mut body = String::new();
    soon(caller.0.read_to_string(&mut body)).await.unwrap();
    assert_eq!(body, "ok");

    let mut caller = router.call("GET /f/sized HTTP/1.0\r\n\r\n").await;
    assert_eq!(caller.message().await.unwrap().text(), "ok");
    assert_eq!(caller.until_closed().await, 0);

    let mut caller = router.call(kept_alive("cut")).await;
    assert!(soon(caller.0.read_to_end(&mut Vec::new())).await.is_err(), "it ended as if it were whole");
}

#[tokio::test]
async fn a_chunked_body_gets_a_length_only_if_all_of_it_came_with_its_head() {
    let instance = Instance::new().await;
    let router = Router::warm(&[], instance.address()).await;
    let start = request("POST", "/f", "Transfer-Encoding: chunked\r\n", "") + "1\r\na\r\n1\r\nb\r\n";

    let mut caller = router.call(format!("{start}0\r\n\r\n")).await;
    let mut upstream = instance.accept().await;
    let whole = upstream.message().await.unwrap();
    assert_eq!((whole.header("Content-Length"), whole.header("Transfer-Encoding")), (Some("2"), None));
    assert_eq!(whole.text(), "ab");
    upstream.send(OK).await;
    caller.message().await.unwrap();

    caller.send(&start).await;
    assert_eq!(upstream.head().await.unwrap().header("Transfer-Encoding"), Some("chunked"));
    assert_eq!(upstream.chunk().await.unwrap(), b"ab");
    // The next request follows at once, and must not be taken for a part of the body.
    caller.send("1\r\nc\r\n0\r\n\r\n".to_owned() + &get("/readyz")).await;
    assert_eq!(upstream.chunk().await.unwrap(), b"c");
    assert_eq!(upstream.chunk().await.unwrap(), b"");
    upstream.send(OK).await;
    assert_eq!(caller.message().await.unwrap().text(), "ok");
    assert_eq!(caller.message().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_function_that_answers_as_it_reads_gets_all_of_a_large_body() {
    const LENGTH: usize = 20 << 20;
    let instance = Instance::new().await.serve(async |mut wire| {
        wire.head().await;
        wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n")).await;
        let (mut reader, mut writer) = tokio::io::split(wire.0);
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let router = Router::warm(&[], instance).await;
    let mut sent = vec![0; LENGTH];
    fastrand::Rng::with_seed(1).fill(&mut sent);

    let mut caller = router.call(request("POST", "/f", &format!("Content-Length: {LENGTH}\r\n"), "")).await;
    caller.head().await.unwrap();
    let (mut reader, mut writer) = tokio::io::split(caller.0);
    let mut echoed = vec![0; LENGTH];
    soon(async { tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut echoed)) }).await.unwrap();
    assert!(echoed == sent);
}

#[tokio::test]
async fn large_bodies_arrive_whole_for_more_callers_than_there_are_pipes_and_a_cut_one_is_cut() {
    const LENGTH: usize = 9 << 20;
    let content = |seed: u64| {
        let mut bytes = vec![0; LENGTH];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    };
    let instance = Instance::new().await.serve(move |mut wire| async move {
        while let Some(Message { head, .. }) = wire.message().await {
            wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n")).await;
            let Ok(seed) = head.split([' ', '/']).nth(2).unwrap().parse() else {
                wire.send(&content(0)[1..]).await;
                return;
            };
            wire.send(content(seed)).await;
        }
    });
    let mut router = Router::cold(command(&[])).await;
    router.apply([endpoint("f", instance, 100)]).await;
    let mut callers = Vec::new();
    for seed in 0..20 {
        let mut caller = router.call(get(&format!("/f/{seed}"))).await;
        caller.head().await.unwrap();
        callers.push((seed, caller));
    }
    // One that leaves must not pass the rest of its body on to another.
    callers.remove(0);
    for (seed, caller) in callers.iter_mut().rev() {
        assert!(caller.exactly(LENGTH).await.unwrap() == content(*seed));
    }
    let caller = &mut callers[0].1;
    assert!(caller.ask(get("/f/77")).await.body == content(77));
    caller.send(get("/f/cut")).await;
    assert!(caller.message().await.is_none());
}
