//! WebSockets and event streams through the router to the bundled runtimes, from cold.

use std::time::Duration;

use fissile_tests::{Platform, until};
use futures_util::future::join_all;
use reqwest::{Method, Upgraded};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const PYTHON_CHAT: &str = "\
def main(ws, clients):
    ws.send('in')
    while (message := ws.receive()) is not None:
        for client in list(clients):
            client.send(message)
";
const NODE_CHAT: &str = "\
module.exports = (ws, clients) => {
  ws.send('in');
  ws.on('message', (message) => clients.forEach((client) => client.send(String(message))));
};";
const PYTHON_EVENTS: &str = "\
import flask, time
def main():
    def events():
        for number in range(3):
            yield f'data: {number}\\n\\n'
            time.sleep(1.5)
    return flask.Response(events(), mimetype='text/event-stream')
";
const NODE_EVENTS: &str = "\
module.exports = async ({ response }) => {
  response.writeHead(200, { 'Content-Type': 'text/event-stream' });
  for (let number = 0; number < 3; number++) {
    response.write(`data: ${number}\\n\\n`);
    await new Promise((resume) => setTimeout(resume, 1500));
  }
  response.end();
};";

async fn join(platform: &Platform) -> Upgraded {
    let request = platform.request(Method::GET, "/chat").header("Connection", "keep-alive, Upgrade");
    let request = request.header("Upgrade", "websocket").header("Sec-WebSocket-Version", "13");
    let response = request.header("Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==").send().await.unwrap();
    assert_eq!(response.status(), 101);
    let mut socket = response.upgrade().await.unwrap();
    assert_eq!(&hear(&mut socket).await, b"in");
    socket
}

/// A text frame of two bytes.
async fn hear(socket: &mut Upgraded) -> [u8; 2] {
    let mut frame = [0; 4];
    tokio::time::timeout(fissile_tests::DEADLINE, socket.read_exact(&mut frame)).await.unwrap().unwrap();
    assert_eq!(frame[..2], [0x81, 2]);
    [frame[2], frame[3]]
}

async fn streams_outlive_the_timeouts(image: &str, chat: &str, events: &str) {
    let platform = Platform::start().await;
    platform.ok(&format!("env create --name e --image {image} --poolsize 2")).await;
    for (name, code) in [("chat", chat), ("events", events)] {
        platform.write(name, code);
        platform
            .ok(&format!(
                "fn create --name {name} --env e --code {name} --url /{name} --fntimeout 3 --idletimeout 1"
            ))
            .await;
    }
    let routed = async || platform.request(Method::PUT, "/events").send().await.unwrap().status() == 405;
    until("the routes", async || routed().await.then_some(()).ok_or("none")).await;

    let mut clients = join_all((0..5).map(|_| join(&platform))).await;
    let mut stream = platform.request(Method::GET, "/events").send().await.unwrap();
    for number in 0..3 {
        assert_eq!(stream.chunk().await.unwrap().unwrap(), format!("data: {number}\n\n"));
    }
    assert_eq!(stream.chunk().await.unwrap(), None);

    // The sockets have been quiet for longer than both timeouts.
    clients[0].write_all(b"\x81\x82\0\0\0\0hi").await.unwrap();
    for client in &mut clients {
        assert_eq!(&hear(client).await, b"hi");
    }
    drop(clients);
    until("the instance to be reaped", async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        Some(platform.ok("fn pods --name chat").await)
            .filter(|pods| pods.contains("Running"))
            .map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
async fn python_streams_outlive_the_timeouts() {
    streams_outlive_the_timeouts("fission/python-env", PYTHON_CHAT, PYTHON_EVENTS).await;
}

#[tokio::test]
async fn node_streams_outlive_the_timeouts() {
    streams_outlive_the_timeouts("fission/node-env", NODE_CHAT, NODE_EVENTS).await;
}

const ENDLESS_EVENTS: &str = "\
import flask, time
def main():
    def events():
        while True:
            yield 'data: tick\\n\\n'
            time.sleep(0.2)
    return flask.Response(events(), mimetype='text/event-stream')
";

#[tokio::test]
async fn streams_outlive_an_update_and_end_with_a_proper_close() {
    const STREAM_DRAIN: Duration = Duration::from_secs(10);
    let platform = Platform::start().await;
    platform.ok("env create --name e --image fission/python-env --poolsize 2").await;
    for (name, code) in [("chat", PYTHON_CHAT), ("events", ENDLESS_EVENTS)] {
        platform.write(name, code);
        let limits = format!("--fntimeout 1 --annotation fissile/stream-drain={}s", STREAM_DRAIN.as_secs());
        platform
            .ok(&format!("fn create --name {name} --env e --code {name} --url /{name} {limits} --wait"))
            .await;
    }
    let mut socket = join(&platform).await;
    let events = tokio::spawn(platform.request(Method::GET, "/events").send().await.unwrap().text());

    let before_updates = tokio::time::Instant::now();
    platform.write("new.py", "def main():\n    return 'new'\n");
    for name in ["chat", "events"] {
        platform.ok(&format!("fn update --name {name} --code new.py")).await;
        platform.serves(&format!("/{name}"), "new").await;
    }

    // The frame is a close, with the code 1001, "going away".
    let mut close = [0; 4];
    tokio::time::timeout(fissile_tests::DEADLINE, socket.read_exact(&mut close)).await.unwrap().unwrap();
    assert_eq!((close[0], &close[2..]), (0x88, &1001_u16.to_be_bytes()[..]));
    assert!(before_updates.elapsed() >= STREAM_DRAIN);
    let events = events.await.unwrap().expect("the event stream was cut");
    assert!(events.ends_with("data: tick\n\n") && events.matches("tick").count() > 20);
}
