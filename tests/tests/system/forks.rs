//! Python instances, which are forked from templates.
#![cfg(target_os = "linux")]

use std::collections::HashSet;

use fissile_tests::{Platform, Project, assert_has, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{body, ends, is_running, logged};

const IDENTITY: &str = r#"
import os, random, subprocess, time, uuid
from flask import request
TOKEN = uuid.uuid4().hex
def main():
    print("called", os.getpid())
    if gate := request.args.get("gate"):
        open(gate + ".reached", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.02)
    # Its parent ends at once, and it leaves the process group and the session.
    orphan = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True, text=True)
    folder = os.environ["FISSION_SECRETS_DIR"] + "/default"
    return {
        "pid": str(os.getpid()), "parent": str(os.getppid()), "orphan": orphan.strip(),
        "random": str(random.random()), "token": TOKEN, "secrets": [files for *_, files in os.walk(folder) if files],
    }
"#;

async fn with_python(flags: &str) -> Platform {
    let platform = Platform::start_in(Project::default(), flags).await;
    platform.ok("env create --name py --image fission/python-env --builder fission/python-builder").await;
    platform.write("identity.py", IDENTITY);
    platform
}

async fn call(platform: &Platform, path: &str) -> Value {
    serde_json::from_str(&body(platform, path).await).unwrap()
}

fn text<'a>(reply: &'a Value, key: &str) -> &'a str {
    reply[key].as_str().unwrap()
}

fn kill(pid: &str) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}

#[tokio::test]
async fn forks_share_a_template_but_no_randomness_state_secrets_or_output() {
    for flags in ["", "--no-sandbox"] {
        let platform = with_python(flags).await;
        platform.ok("secret create --name keys --from-literal key=guarded").await;
        platform.ok("fn create --name a --env py --code identity.py --secret keys --url /a").await;
        platform.ok("fn create --name b --env py --code identity.py --url /b").await;
        let a = call(&platform, "/a").await;
        let b = call(&platform, "/b").await;
        assert_eq!(a["parent"], b["parent"]);
        for key in ["pid", "random", "token"] {
            assert_ne!(a[key], b[key], "{key}");
        }
        assert_eq!([a["secrets"].to_string(), b["secrets"].to_string()], [r#"[["key"]]"#, "[]"]);
        let expected = [format!("called {}", text(&b, "pid"))];
        until("b's own line", async || {
            Some(logged(&platform, "b").await).filter(|it| *it == expected).ok_or(())
        })
        .await;
    }
}

#[tokio::test]
async fn what_a_fork_starts_ends_with_it_and_nothing_outlives_a_killed_daemon() {
    let mut platform = with_python("").await;
    for name in ["crashes", "deleted", "stays"] {
        platform.ok(&format!("fn create --name {name} --env py --code identity.py --url /{name}")).await;
    }
    let crashes = call(&platform, "/crashes").await;
    let deleted = call(&platform, "/deleted").await;
    let stays = call(&platform, "/stays").await;

    kill(text(&crashes, "pid"));
    platform.process.prints("ended by signal 9").await;
    ends(text(&crashes, "orphan")).await;
    platform.ok("fn delete --name deleted").await;
    ends(text(&deleted, "orphan")).await;
    assert!(is_running(text(&stays, "orphan")));

    platform.process.kill();
    for key in ["pid", "orphan", "parent"] {
        ends(text(&stays, key)).await;
    }
}

#[tokio::test]
async fn a_killed_template_fails_no_request_and_is_replaced() {
    let platform = with_python("").await;
    platform.ok("fn create --name f --env py --code identity.py --url /f").await;
    let first = call(&platform, "/f").await;
    let gate = platform.path("gate");
    let path = format!("/f?gate={}", gate.display());
    let meanwhile = async {
        until("the request to arrive", async || gate.with_extension("reached").metadata()).await;
        kill(text(&first, "parent"));
        ends(text(&first, "parent")).await;
        until("a new template", async || {
            let reply = call(&platform, "/f").await;
            let command =
                std::fs::read(format!("/proc/{}/cmdline", text(&reply, "parent"))).unwrap_or_default();
            if command.starts_with(b"/") { Ok(()) } else { Err(reply) }
        })
        .await;
        platform.write("gate", "");
    };
    let (during, ()) = tokio::join!(call(&platform, &path), meanwhile);
    assert_eq!(during["pid"], first["pid"]);
    ends(text(&first, "pid")).await;
    ends(text(&first, "orphan")).await;
}

#[tokio::test]
async fn a_template_that_hangs_is_replaced() {
    let platform = with_python("").await;
    platform.ok("env update --name py --poolsize 0").await;
    for name in ["before", "after"] {
        platform.ok(&format!("fn create --name {name} --env py --code identity.py --url /{name}")).await;
    }
    let before = call(&platform, "/before").await;
    until("the pool to be empty", async || {
        let pods = platform.ok("env pods --name py").await;
        if pods.matches("Running").count() == 1 { Ok(()) } else { Err(pods) }
    })
    .await;
    kill_process(Pid::from_raw(text(&before, "parent").parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    assert_ne!(call(&platform, "/after").await["parent"], before["parent"]);
}

#[tokio::test]
async fn nothing_of_a_fork_outlives_its_templates_supervisor() {
    let platform = with_python("").await;
    platform.ok("fn create --name f --env py --code identity.py --url /f").await;
    let reply = call(&platform, "/f").await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", text(&reply, "parent"))).unwrap();
    kill(status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim());
    for key in ["pid", "orphan", "parent"] {
        ends(text(&reply, key)).await;
    }
}

/// Deploys a function that runs `preamble`, and then imports a slow dependency that ends with `extra`.
/// Returns two later instances' answers.
async fn with_dependency(platform: &Platform, name: &str, preamble: &str, extra: &str) -> [Value; 2] {
    let dependency = format!(
        "import os, time\nend = time.process_time() + 0.15\nwhile time.process_time() < end: pass\n\
         IMPORTED_BY = os.readlink('/proc/self')\nMODE = os.environ.get('MODE')\n{extra}\n"
    );
    let main = format!(
        "import os, uuid\n{preamble}\nimport slow\nTOKEN = uuid.uuid4().hex\ndef main():\n    \
         own = os.path.join(os.path.dirname(slow.__file__), 'written')\n    open(own, 'x').close()\n    \
         return {{'shared': slow.IMPORTED_BY != str(os.getpid()), 'mode': slow.MODE, 'token': TOKEN}}\n"
    );
    platform.write(&format!("{name}/slow/__init__.py"), dependency);
    platform.write(&format!("{name}/slow-1.dist-info/RECORD"), "slow/__init__.py,,\n");
    platform.write(&format!("{name}/settings.py"), "import logging\nLOG = logging.getLogger(__name__)\n");
    platform.write(&format!("{name}/main.py"), main);
    platform
        .ok(&format!("fn create --name {name} --env py --deploy '{name}/*' --onceonly --url /{name}"))
        .await;
    let path = format!("/{name}");
    assert_eq!(call(platform, &path).await["shared"], false);
    [call(platform, &path).await, call(platform, &path).await]
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn slow_dependencies_are_imported_once_and_the_functions_own_code_each_time() {
    let platform = with_python("").await;
    let [first, second] = with_dependency(&platform, "f", "from settings import LOG", "").await;
    assert!(first["shared"] == true && second["shared"] == true, "{}", platform.process.log());
    assert_ne!(first["token"], second["token"]);
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_dependency_is_not_imported_ahead_when_that_could_change_the_result() {
    let platform = with_python("").await;
    let [reply, _] = with_dependency(&platform, "variable", "os.environ['MODE'] = 'set'", "").await;
    assert!(reply["shared"] == false && reply["mode"] == "set", "{reply}");

    for (name, extra, doubt) in [
        ("id", "import uuid; ID = uuid.uuid4()", "draws random numbers in slow"),
        ("dice", "import random; ROLL = random.random()", "slow draws random numbers"),
        ("pid", "PID = os.getpid()", "reads the process's id"),
        ("thread", "import _thread; _thread.start_new_thread(time.sleep, (600,))", "leaves a thread running"),
        ("socket", "import socket; PAIR = socket.socketpair()", "leaves a file or a socket open"),
        ("file", "open('/tmp/cache', 'w').close()", "writes /tmp/cache"),
        ("secret", "HAS_KEY = os.path.exists('/secrets/default/keys')", "looks for secrets"),
        ("ssl", "import ssl; KEY = ssl.RAND_bytes(4)", "importing slow draws random numbers in slow"),
        ("memory", "import mmap; COUNTS = mmap.mmap(-1, 8)", "maps memory"),
        ("folder", "os.chdir(os.path.dirname(__file__))", "changes the working folder"),
        ("own", "import settings", "imports the function's own code"),
    ] {
        let [reply, _] = with_dependency(&platform, name, "", extra).await;
        assert_eq!(reply["shared"], false, "{name}");
        assert_has(&platform.process.log(), &[doubt]);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and downloads NumPy"]
async fn numpy_is_imported_once_and_reseeded_in_each_instance() {
    let platform = with_python("").await;
    let code = "import os\nimport numpy, numpy.random\ndef main():\n    \
                product = numpy.ones((300, 300)) @ numpy.ones((300, 300))\n    \
                return {'random': str(numpy.random.random()), 'sum': product.sum(), 'parent': str(os.getppid())}\n";
    platform.write("src/main.py", code);
    platform.write("src/requirements.txt", "numpy\n");
    platform.ok("fn create --name f --env py --src 'src/*' --onceonly --url /f --wait").await;
    let first = call(&platform, "/f").await;
    let mut numbers = HashSet::new();
    for _ in 0..4 {
        let reply = call(&platform, "/f").await;
        assert!(
            reply["parent"] != first["parent"] && reply["sum"] == 27e6,
            "{reply} {}",
            platform.process.log()
        );
        assert!(numbers.insert(reply["random"].to_string()));
    }
}

#[tokio::test]
async fn bytecode_passes_to_later_instances_unless_its_source_was_changed() {
    let platform = with_python("").await;
    let code = r#"
import importlib.util, os
HERE = os.path.dirname(__file__)
def main():
    compiled = os.path.exists(importlib.util.cache_from_source(HERE + "/untouched.py"))
    if not compiled:
        with open(HERE + "/edited.py", "w") as out:
            out.write("WORD = 'new'")
    import edited, untouched
    return f"{compiled} {edited.WORD}"
"#;
    platform.write("app/main.py", code);
    platform.write("app/untouched.py", "");
    platform.write("app/edited.py", "WORD = 'old'");
    platform.ok("fn create --name f --env py --deploy 'app/*' --onceonly --url /f").await;
    assert_eq!(body(&platform, "/f").await, "False new");
    platform.serves("/f", "True old").await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_template_outlives_an_edit_unless_that_could_change_its_imports() {
    let platform = with_python("").await;
    let dependency = |version: &str| {
        format!(
            "import os, time\nend = time.process_time() + 0.15\nwhile time.process_time() < end: pass\n\
             IMPORTED_BY = os.readlink('/proc/self')\nHERE = os.path.dirname(__file__)\n\
             SEEN = ' '.join(['{version}', os.environ['MODE'], open(HERE + '/../settings.txt').read()])\n"
        )
    };
    let main = |preamble: &str, word: &str| {
        format!(
            "import os\n{preamble}\nimport slow\ndef main(): return [slow.IMPORTED_BY, '{word} ' + slow.SEEN]\n"
        )
    };
    platform.write("app/slow/__init__.py", dependency("v1"));
    platform.write("app/slow-1.dist-info/RECORD", "slow/__init__.py,,\n");
    platform.write("app/settings.txt", "red");
    platform.write("app/main.py", main("", "first"));
    // Only a package that is large enough to be mounted keeps its template.
    platform.write("app/padding", vec![0; 2 << 20]);
    platform.ok("fn create --name f --env py --deploy 'app/*' --onceonly --env-var MODE=a --url /f").await;

    // Gives the process that has imported the dependency for all of the function's instances.
    let template = async |expected: &str| {
        until("a template", async || {
            let replies = [call(&platform, "/f").await, call(&platform, "/f").await];
            assert!(replies.iter().all(|reply| reply[1] == expected), "{replies:?}");
            if replies[0] == replies[1] { Ok(replies[0][0].clone()) } else { Err(replies) }
        })
        .await
    };
    let update = "fn update --name f --deploy 'app/*' --wait";
    let first = template("first v1 a red").await;
    platform.write("app/main.py", "def main(:");
    platform.fails(update).await;
    platform.write("app/main.py", main("", "second"));
    platform.ok(update).await;
    assert_eq!(template("second v1 a red").await, first);

    platform.write("app/settings.txt", "blue");
    platform.ok(update).await;
    template("second v1 a blue").await;
    platform.write("app/slow/__init__.py", dependency("v2"));
    platform.ok(update).await;
    template("second v2 a blue").await;
    platform.ok("fn update --name f --env-var MODE=b --wait").await;
    template("second v2 b blue").await;
    platform.write("app/main.py", main("os.environ['MODE'] = 'c'", "third"));
    platform.ok(update).await;
    assert_eq!(call(&platform, "/f").await[1], "third v2 c blue");
}
