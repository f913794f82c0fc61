//! Finding a server's command, starting it, and its end.

use std::collections::HashSet;
use std::fs;

use fissile_environments::Runtime::Server;
use fissile_test_wait::soon;
use futures_util::future::join_all;
use serde_json::json;

use super::{APP, Serving, load, with_app};
use crate::support::{Host, request};

#[tokio::test]
async fn every_way_to_name_the_command_works_without_permissions_or_unix_line_ends() {
    let script = "\u{feff}#!/bin/sh\r\nexec python3 app.py\r\n";
    let cases: [(&str, &[(&str, &str)]); 6] = [
        ("cd . && python3 app.py \"$HOST\"", &[("deployarchive/Procfile", "web: false")]),
        ("", &[("deployarchive/Procfile", "\u{feff}worker: false\r\nweb: python3 app.py\r\n")]),
        ("", &[("deployarchive/server", script)]),
        ("", &[("deployarchive/server/server", script)]),
        ("./tools/run", &[("deployarchive/tools/run", script)]),
        ("start", &[("deployarchive/start", "#!/bin/sh\nbin/web"), ("deployarchive/bin/web", script)]),
    ];
    for (command, files) in cases {
        let host = Serving(with_app(&[]).await);
        host.write(files);
        load(&host, command, &[]).await.ok();
        assert_eq!(host.get("/count").await.ok(), "1", "{files:?}");
    }
}

#[tokio::test]
async fn the_command_runs_inside_a_wrapping_folder_unless_it_names_that_folder() {
    for command in ["python3 app.py", "python3 ./app/app.py", "cd app && python3 app.py"] {
        let host = Serving(Host::start(Server).await);
        host.write(&[("deployarchive/app/app.py", APP)]);
        load(&host, command, &[]).await.ok();
    }
}

#[tokio::test]
async fn a_single_file_runs_by_itself_or_under_its_own_name() {
    for (command, name) in [("", "my%20app.py"), ("", "..%2Fescape"), ("python3 'my app.py'", "my%20app.py")]
    {
        let host = Serving(Host::start(Server).await);
        host.write(&[("deployarchive", &format!("#!/usr/bin/env python3\n{APP}"))]);
        load(&host, command, &[("x-fissile-file-name", name)]).await.ok();
        assert_eq!(host.get("/count").await.ok(), "1");
        assert!(!host.path("../escape").exists());
    }

    let host = Host::start(Server).await;
    host.write(&[("deployarchive", "#!/usr/bin/env python3\n1 / 0")]);
    let reply = load(&host, "", &[("x-fissile-file-name", "boom.py")]).await;
    assert!(!reply.failure(&["boom.py\", line 2", "ZeroDivisionError"]).contains("deployarchive"));
}

#[tokio::test]
async fn a_server_may_listen_on_either_loopback_or_on_all_addresses() {
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for address in ["0.0.0.0", "::1", "::"].into_iter().filter(|address| has_ipv6 || !address.contains(':')) {
        let host = Serving(with_app(&[]).await);
        load(&host, &format!("python3 app.py {address}"), &[]).await.ok();
        assert_eq!(host.get("/count").await.ok(), "1", "{address}");
    }
}

#[tokio::test]
async fn instances_that_start_together_each_reach_their_own_server() {
    let hosts = join_all((0..8).map(|_| Serving::app())).await;
    let mut ports = HashSet::new();
    for host in &hosts {
        assert_eq!(host.get("/variable?NOTES").await.ok(), host.path("").to_str().unwrap());
        assert!(ports.insert(host.get("/variable?PORT").await.ok()));
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn another_program_that_takes_the_port_is_not_taken_for_the_server() {
    let host = Serving(with_app(&[]).await);
    let command = "echo $PORT > $NOTES/new; mv $NOTES/new $NOTES/port; \
                   until [ -e $NOTES/go ]; do sleep 0.05; done; python3 app.py";
    let take_port = async {
        host.noted("port").await;
        let port: u16 = fs::read_to_string(host.path("port")).unwrap().trim().parse().unwrap();
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        // A second attempt shows that the runtime didn't settle for the first.
        for _ in 0..2 {
            soon(listener.accept()).await.unwrap();
        }
        host.write(&[("go", "")]);
        listener
    };
    let (reply, _listener) = tokio::join!(load(&host, command, &[]), take_port);
    reply.failure(&["exited with status 1", "Address already in use"]);
}

#[tokio::test]
async fn a_command_that_never_listens_fails_the_load_with_its_output_and_a_hint() {
    for (command, expected) in [
        ("", &["nothing says how to start", "Procfile", "holds: app.py"][..]),
        ("echo out; echo err >&2; exit 7", &["exited with status 7", "out\n", "err\n"]),
        ("no-such-program", &["status 127", "not found", "installed", "holds: app.py"]),
        ("sleep 0.1 &", &["foreground", "printed nothing"]),
        ("kill -9 $$", &["signal 9"]),
        ("printf warm%s ing; sleep 600", &["didn't listen within", "$PORT", "warming"]),
    ] {
        let host = Serving(with_app(&[("FISSILE_START_TIMEOUT", "2")]).await);
        let mut reply = load(&host, command, &[]).await;
        reply.text.push('\n');
        reply.failure(expected);
        host.get("/").await.failure(&["not loaded"]);
    }

    let host = with_app(&[("FISSILE_START_TIMEOUT", "1m")]).await;
    load(&host, "python3 app.py", &[]).await.failure(&["FISSILE_START_TIMEOUT must be"]);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_server_on_another_port_is_told_so_and_killed() {
    let host = Serving(with_app(&[]).await);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let reply = load(&host, &format!("PORT={port} python3 app.py"), &[]).await;
    reply.failure(&[&format!("listens on port {port}, but must listen on the port in $PORT")]);
    let is_closed = async || std::net::TcpStream::connect(("127.0.0.1", port)).is_err();
    fissile_test_wait::until_true("the server to end", is_closed).await;
}

#[tokio::test]
async fn the_functions_variables_win_over_the_platforms_but_not_over_the_port() {
    let host = Serving(with_app(&[]).await);
    let own = json!({"NOTES": host.path(""), "BOTH": "own", "PORT": "1", "HOST": "db.test"});
    let command = "python3 app.py 127.0.0.1";
    let body = json!({"filepath": host.path("deployarchive"), "functionName": command, "variables": own});
    let platform = [("x-fissile-variables", r#"{"BOTH": "platform", "ONLY": "platform"}"#)];
    host.send(request("POST", "/v3/specialize", &platform, &body.to_string())).await.ok();

    for (name, expected) in [("BOTH", "own"), ("ONLY", "platform"), ("HOST", "db.test")] {
        assert_eq!(host.get(&format!("/variable?{name}")).await.ok(), expected);
    }
    assert_ne!(host.get("/variable?PORT").await.ok(), "1");
    assert_eq!(load(&host, command, &[]).await.status, 400);
}

#[tokio::test]
async fn a_host_of_many_functions_is_refused() {
    let host = Host::start_many(Server).await;
    let reply = host.load_folder(&[("Procfile", "web: true")], "", "selector").await;
    assert_eq!(reply.status, 400);
    assert!(reply.text.contains("infinite"), "{reply:?}");
}

#[tokio::test]
async fn sigterm_reaches_a_server_behind_a_shell_and_the_host_waits_for_it() {
    let mut host = Serving(with_app(&[]).await);
    load(&host, "python3 app.py; true", &[]).await.ok();
    host.terminate();
    assert!(soon(host.0.process.wait()).await.unwrap().success());
    assert!(host.log().contains("shut down cleanly"), "{}", host.log());
}

#[tokio::test]
async fn the_host_ends_with_its_server_even_if_a_wrapper_lives_on() {
    for (command, cause) in
        [("python3 app.py", "exited with status 3"), ("python3 app.py; sleep 600", "no longer listens")]
    {
        let mut host = Serving(with_app(&[]).await);
        load(&host, command, &[]).await.ok();
        let mut client = host.client().await;
        // The host may end before it answers.
        let keep_asking = async {
            loop {
                _ = client.send_request(request("GET", "/exit", &[], "")).await;
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        };
        let status = tokio::select! {
            status = soon(host.0.process.wait()) => status.unwrap(),
            () = keep_asking => unreachable!(),
        };
        assert!(!status.success() && host.log().contains(cause), "{}", host.log());
    }
}
