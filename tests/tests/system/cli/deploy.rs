//! `fissile deploy`.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, time::Duration};

use fissile_tests::{Platform, Program, Project, Reply, assert_has};
use reqwest::Method;
use serde_json::{Value, json};

/// A handler, which needs nothing installed. It answers with `text` and the variable `GREETING`.
pub(super) fn handler(text: &str) -> String {
    format!(
        "import os\n\ndef main():\n    print('ran {text}')\n    return '{text}' + os.environ.get('GREETING', '')\n"
    )
}

const LIST_FILES: &str = "\
import os

def main():
    root = os.path.dirname(__file__)
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
    return ' '.join(sorted(os.path.relpath(path, root) for path in paths if not path.endswith('.pyc')))
";

async fn versions(platform: &Platform) -> Vec<Value> {
    let mut versions = Vec::new();
    for kind in ["env", "pkg", "fn", "route"] {
        let objects = platform.json(&format!("{kind} list")).await;
        for object in objects.as_array().unwrap() {
            versions.push(json!([object["metadata"]["generation"], object["metadata"]["annotations"]]));
        }
    }
    versions
}

#[tokio::test]
async fn a_folder_is_served_when_its_url_is_printed_and_a_second_run_does_nothing() {
    let platform = Platform::start().await;
    platform.write("My Shop/main.py", handler("one"));
    let output = platform.run("deploy 'My Shop'").await;
    assert_eq!(output.stdout, format!("http://{}/my-shop\n", platform.address("router")), "{output:?}");
    assert_has(&output.stderr, &["Found a Python handler at main.main", "Created environment 'python-apps'"]);
    assert_eq!(platform.get("/my-shop").await.body, "one");
    assert_eq!(Reply::of(platform.request(Method::PATCH, "/my-shop/a/b")).await.body, "one");

    let before = versions(&platform).await;
    let again = platform.run("deploy 'My Shop'").await;
    assert_has(&again.stderr, &["Nothing has changed"]);
    assert_eq!(again.stdout, output.stdout);
    assert_eq!(versions(&platform).await, before);

    // A single file shares the environment.
    platform.write("other.py", handler("other"));
    platform.ok("deploy other.py --prefix /v1/").await;
    assert_eq!(platform.get("/v1").await.body, "other");
    assert_eq!(platform.json("env list").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn what_the_user_has_set_outlasts_later_deploys() {
    let platform = Platform::start().await;
    platform.write("shop/a.py", handler("a"));
    platform.write("shop/b.py", handler("one"));
    assert_has(&platform.fails("deploy shop").await, &["a.main, b.main", "--entrypoint"]);
    platform.ok("deploy shop --entrypoint b.main -e GREETING=!").await;
    platform.ok("fn update --name shop --requestsperpod 3 --retainpods 1").await;
    platform.ok("route update --name shop --prefix /moved").await;

    platform.write("shop/b.py", handler("two"));
    assert!(platform.ok("deploy shop").await.ends_with("/moved\n"));
    platform.serves("/moved", "two!").await;
    let spec = &platform.json("fn list").await[0]["spec"];
    assert_eq!([&spec["requestsPerPod"], &spec["retainPods"]], [3, 1]);

    platform.ok("route delete --name shop").await;
    let output = platform.run("deploy shop").await;
    assert_has(&output.stderr, &["has no route"]);
    assert_eq!(platform.json("route list").await, json!([]));
}

#[tokio::test]
async fn a_failed_build_or_load_leaves_the_old_code_and_settings_serving() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("one"));
    platform.ok("deploy shop").await;

    platform.write("shop/main.py", format!("import nosuchmodule\n{}", handler("two")));
    for _ in 0..2 {
        let error = platform.fails("deploy shop -e GREETING=!").await;
        assert_has(&error, &["nosuchmodule", "keeps serving"]);
        assert_eq!(platform.get("/shop").await.body, "one");
    }

    platform.write("shop/main.py", handler("two"));
    platform.write("shop/build.sh", "#!/bin/sh\necho out of ink\nexit 3\n");
    for _ in 0..2 {
        assert_has(
            &platform.fails("deploy shop --buildcmd ./build.sh").await,
            &["out of ink", "keeps serving"],
        );
        assert_eq!(platform.get("/shop").await.body, "one");
    }

    platform.ok("deploy shop --buildcmd ''").await;
    platform.serves("/shop", "two!").await;
}

#[tokio::test]
async fn nothing_of_anothers_is_taken_over_or_changed() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("project"));
    platform.write("old.py", handler("old"));
    platform.ok("env create --name python --image fission/python-env").await;
    platform.ok("fn create --name shop --env python --code old.py --url /old").await;
    assert_has(&platform.fails("deploy shop").await, &["didn't make it", "--force"]);
    let error = platform.fails("deploy shop --name new --env python --image fissile/python-env").await;
    assert_has(&error, &["shop would get the new ones too"]);
    platform.serves("/old", "old").await;

    platform.ok("deploy shop --force").await;
    platform.serves("/old", "project").await;
    platform.ok("deploy shop --name second").await;
    assert_has(&platform.fails("deploy old.py --prefix /second").await, &["RouteConflict", "--prefix"]);
    assert_eq!(platform.json("fn list").await.as_array().unwrap().len(), 2);

    platform.write("elsewhere/shop/main.py", handler("namesake"));
    assert_has(&platform.fails("deploy elsewhere/shop").await, &["came from", "work/shop"]);
    fs::remove_file(platform.path("shop/main.py")).unwrap();
    platform.write("shop/index.js", "module.exports = async () => ({ status: 200 });");
    assert_has(&platform.fails("deploy shop").await, &["came from a project in Python"]);
}

#[tokio::test]
async fn secrets_and_ignored_files_stay_at_home_with_or_without_specs() {
    let platform = Platform::start().await;
    platform.write(".gitignore", "*.key\r\n.env\r\n");
    for (name, content) in [("main.py", LIST_FILES), (".env", "A=1"), ("tls.key", ""), ("data/a.txt", "")] {
        platform.write(&format!("shop/{name}"), content);
    }
    platform.write("shop/venv/pyvenv.cfg", "");
    let output = platform.run("deploy shop --name direct").await;
    assert_has(&output.stderr, &["may hold secrets: .env.", "ignore rules: tls.key."]);
    assert_eq!(platform.get("/direct").await.body, "data/a.txt main.py");

    platform.ok("deploy shop --spec").await;
    platform.write("shop/data/later.key", "");
    platform.ok("spec apply --specdir shop/specs --strict --wait").await;
    platform.serves("/shop", "data/a.txt main.py").await;
    assert_has(&platform.fails("deploy shop").await, &["comes from specs"]);
}

#[tokio::test]
async fn specs_follow_the_project_and_keep_the_users_edits() {
    let project = Project::default();
    project.write("shop/app.py", "app = Flask(__name__)\n");
    project.ok("deploy shop --spec -e A=1").await;
    let read = || fs::read_to_string(project.path("shop/specs/shop.yaml")).unwrap();
    let edited = read()
        .replace("  idletimeout: 120\n", "  # Mornings are slow.\n  idletimeout: $(var.idle)\n")
        .replace("prefix: /shop", "prefix: /moved # For now");
    assert_has(&edited, &["Mornings", "For now"]);
    project.write("shop/specs/shop.yaml", &edited);
    assert_has(&project.run("deploy shop --spec").await.stderr, &["Nothing has changed"]);
    assert_eq!(read(), edited);

    fs::remove_file(project.path("shop/app.py")).unwrap();
    project.write("shop/web.py", "app = FastAPI()\n");
    project.write("shop/requirements.txt", "fastapi\n");
    project.ok("deploy shop --spec --secret db -e B=2 --host shop.test").await;
    let updated = read();
    assert_has(
        &updated,
        &["  # Mornings are slow.\n  idletimeout: $(var.idle)\n", "prefix: /moved # For now"],
    );
    assert_has(
        &updated,
        &["web:app", "requestsPerPod: 100", "  source:", "name: db", "name: B", "shop.test"],
    );
    assert!(!updated.contains("deployment:") && !updated.contains("name: A"), "{updated}");
    project.ok("spec validate --specdir shop/specs --set idle=5").await;
}

#[tokio::test]
async fn specs_follow_a_project_that_gains_and_loses_a_build() {
    let platform = Platform::start().await;
    let read = || fs::read_to_string(platform.path("shop/specs/shop.yaml")).unwrap();
    let apply = "spec apply --specdir shop/specs --wait";
    platform.write("shop/main.py", LIST_FILES);
    platform.write("shop/build.sh", "#!/bin/sh\ncp -r $SRC_PKG/. $DEPLOY_PKG\ntouch $DEPLOY_PKG/built\n");
    platform.ok("deploy shop --spec --builder fissile/python-builder").await;
    platform.ok(apply).await;
    platform.serves("/shop", "build.sh main.py").await;

    platform.ok("deploy shop --spec --buildcmd ./build.sh").await;
    let with_build = read();
    assert!(with_build.contains("  source:") && !with_build.contains("  deployment:"), "{with_build}");
    platform.ok(apply).await;
    platform.serves("/shop", "build.sh built main.py").await;
    assert_has(&platform.ok(apply).await, &["Everything up to date"]);

    // A file may give one archive as both.
    let both = "  deployment:\n    type: url\n    url: archive://shop-source\n  source:";
    platform.write("shop/specs/shop.yaml", with_build.replace("  source:", both));
    assert_has(&platform.ok(apply).await, &["Everything up to date"]);
    platform.write("shop/new.txt", "");
    platform.ok(apply).await;
    assert_has(&platform.ok(apply).await, &["Everything up to date"]);
    platform.serves("/shop", "build.sh built main.py new.txt").await;

    platform.write("shop/specs/shop.yaml", with_build);
    platform.ok("deploy shop --spec --buildcmd ''").await;
    assert!(read().contains("  deployment:") && !read().contains("  source:"), "{}", read());
    platform.ok(apply).await;
    platform.serves("/shop", "build.sh main.py new.txt").await;
}

#[tokio::test]
async fn specs_of_a_namesake_are_replaced_only_by_force_and_follow_a_move() {
    let project = Project::default();
    let read = || fs::read_to_string(project.path("specs/shop.yaml")).unwrap();
    project.write("a/shop/first.py", handler("a"));
    project.write("b/shop/second.py", handler("b"));
    project.write("shop.py", handler("file"));
    project.ok("deploy a/shop --spec --specdir specs --entrypoint first.main").await;

    let before = read();
    for other in ["b/shop", "shop.py"] {
        let error = project.fails(&format!("deploy {other} --spec --specdir specs")).await;
        assert_has(&error, &["came from", "a/shop", "--force"]);
    }
    assert_eq!(read(), before);

    project.ok("deploy b/shop --spec --specdir specs --force").await;
    assert_has(&read(), &["project: b/shop", "second.main"]);
    fs::rename(project.path("b"), project.path("c")).unwrap();
    project.ok("deploy c/shop --spec --specdir specs").await;
    assert_has(&read(), &["project: c/shop"]);

    // The user's own globs stay, and still tell the projects apart.
    let edited = read().replace("project: c/shop", "include: ['c/shop/*.py']");
    project.write("specs/shop.yaml", &edited);
    project.ok("deploy c/shop --spec --specdir specs").await;
    assert_has(&project.fails("deploy a/shop --spec --specdir specs").await, &["came from", "c/shop"]);
    assert_eq!(read(), edited);

    project.ok("deploy shop.py --spec --specdir specs --force").await;
    project.ok("deploy shop.py --spec --specdir specs").await;
    assert!(!read().contains("c/shop"), "{}", read());
    project.ok("spec validate").await;
}

#[tokio::test]
async fn what_git_excludes_stays_out_of_a_worktree_and_a_submodule() {
    let platform = Platform::start().await;
    let git = |folder: &str, line: &str| {
        let settings = "-c user.name=test -c user.email=test@example.com -c protocol.file.allow=always";
        let mut command = Command::new("git");
        command.current_dir(platform.path(folder)).args(settings.split(' ')).args(line.split(' '));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    platform.write("shop/main.py", LIST_FILES);
    for line in ["init", "add .", "commit -m first", "worktree add ../linked"] {
        git("shop", line);
    }
    git("", "init outer");
    git("outer", "submodule add ../shop inner");
    platform.write("shop/.git/info/exclude", "secret.txt\n");
    platform.write("outer/.git/modules/inner/info/exclude", "secret.txt\n");

    for (folder, path) in [("shop", "/shop"), ("linked", "/linked"), ("outer/inner", "/inner")] {
        platform.write(&format!("{folder}/secret.txt"), "");
        platform.ok(&format!("deploy {folder}")).await;
        assert_eq!(platform.get(path).await.body, "main.py", "{folder}");
    }
}

#[tokio::test]
async fn a_route_that_is_pinned_or_split_is_not_called_live() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("old"));
    platform.ok("deploy shop").await;
    platform.ok("deploy shop --name other").await;
    platform.ok("fn publish --name shop").await;
    platform.ok("alias create --name prod --function shop --version 1").await;

    for (flags, cause) in [
        ("--function shop --function-version 1", "pinned to version 'shop-v1'"),
        ("--function shop --function-alias prod", "pinned to alias 'prod'"),
        ("--function shop --weight 10 --function other --weight 90", "(other: 90, shop: 10)"),
    ] {
        platform.ok(&format!("route update --name shop {flags}")).await;
        platform.write("shop/main.py", format!("# {cause}\n{}", handler("new")));
        let advice = "route update --name shop --function shop";
        // The second has nothing to write.
        for _ in 0..2 {
            let output = platform.run("deploy shop").await;
            assert!(output.status.success() && !output.stderr.contains("is live"), "{output:?}");
            assert_has(&output.stderr, &[cause, advice]);
        }

        platform.ok(advice).await;
        platform.serves("/shop", "new").await;
        let output = platform.run("deploy shop").await;
        assert!(!output.stderr.contains(advice), "{output:?}");
    }
}

#[tokio::test]
async fn a_page_that_another_route_has_stays_with_it_and_is_warned_of() {
    let platform = Platform::start().await;
    platform.write("other.py", handler("other"));
    platform.write("shop.py", handler("shop"));
    platform.ok("deploy other.py").await;

    for (name, page) in [("a", "/a"), ("b", "/{page:[b]}")] {
        // In a tie, this route would lose by its name.
        platform.ok(&format!("route create --name z{name} --url '{page}' --function other")).await;
        let output = platform.run(&format!("deploy shop.py --name {name}")).await;
        assert!(output.status.success(), "{output:?}");
        assert_has(&output.stderr, &["another route answers", &format!("default/z{name}")]);
        assert_eq!(platform.get(&format!("/{name}")).await.body, "other");
        assert_eq!(platform.get(&format!("/{name}/more")).await.body, "shop");
    }
}

#[tokio::test]
async fn a_route_is_moved_or_added_only_once_the_new_code_serves() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("one"));
    platform.ok("deploy shop").await;

    platform.write("shop/main.py", "import nosuchmodule\ndef main(): pass\n");
    assert_has(&platform.fails("deploy shop --prefix /moved").await, &["keeps serving"]);
    assert_eq!(platform.get("/shop").await.body, "one");
    assert_eq!(platform.get("/moved").await.status, 404);

    platform.write("shop/main.py", handler("two"));
    assert!(platform.ok("deploy shop --prefix /moved").await.ends_with("/moved\n"));
    assert_eq!(platform.get("/moved").await.body, "two");
    assert_eq!(platform.get("/shop").await.status, 404);

    platform.ok("route delete --name shop").await;
    platform.fails("deploy shop --prefix /again --entrypoint main.nope").await;
    assert_eq!(platform.json("route list").await, json!([]));
    platform.ok("deploy shop --prefix /again --entrypoint ''").await;
    assert_eq!(platform.get("/again").await.body, "two");
}

#[tokio::test]
async fn the_loser_of_two_first_deploys_is_told_of_the_other() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("one"));

    // The deploys don't always overlap.
    for attempt in 0..20 {
        let line = format!("deploy shop --name shop{attempt}");
        let (one, other) = tokio::join!(platform.run(&line), platform.run(&line));
        if let Some(loser) = [one, other].iter().find(|output| !output.status.success()) {
            assert_has(&loser.stderr, &["another deploy", "is under way"]);
            platform.serves(&format!("/shop{attempt}"), "one").await;
            return;
        }
    }
    panic!("no two deploys overlapped");
}

#[tokio::test]
async fn an_absolute_link_within_the_project_is_refused_with_a_remedy() {
    let platform = Platform::start().await;
    platform.write("shop/main.py", handler("one"));
    platform.write("shop/data/a.txt", "");
    let link = platform.path("shop/link");
    for target in ["data/a.txt", "data"] {
        symlink(platform.path("shop").join(target), &link).unwrap();
        assert_has(&platform.fails("deploy shop").await, &["shop/link", "make the link relative"]);
        fs::remove_file(&link).unwrap();
    }
    symlink("data/a.txt", &link).unwrap();
    // This one is left out in any case.
    symlink(platform.path("shop/data/a.txt"), platform.path("shop/.env")).unwrap();
    platform.ok("deploy shop").await;
}

#[tokio::test]
async fn a_folder_that_is_no_project_is_refused() {
    let project = Project::default();
    project.write("notes.txt", "");
    let mut command = project.command(Program::Cli, "deploy --spec");
    command.env("HOME", project.path(""));
    assert_has(&fissile_tests::Output::of(command).await.stderr, &["your home folder"]);
    assert_has(&project.fails("deploy --spec").await, &["notes.txt", "--entrypoint", "--command"]);
    assert!(!project.path("specs").exists());
}

#[tokio::test]
#[ignore = "needs the PyPI and npm registries, Go, and the examples' interpreters"]
async fn every_example_application_is_deployed_as_it_is() {
    let platform = Platform::start().await;
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/apps");
    let mut folders: Vec<_> = fs::read_dir(examples).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.retain(|path| path.is_dir());
    assert!(folders.len() >= 8, "{folders:?}");

    for folder in folders {
        // Installing dependencies may take longer than other commands are given.
        let mut command = tokio::process::Command::from(platform.command(Program::Cli, "deploy"));
        let output = command.arg(&folder).kill_on_drop(true).output();
        let output = tokio::time::timeout(Duration::from_secs(600), output).await.unwrap().unwrap();
        assert!(output.status.success(), "{folder:?}: {}", String::from_utf8_lossy(&output.stderr));

        let url = String::from_utf8(output.stdout).unwrap();
        let path = url.trim_end().strip_prefix(&format!("http://{}", platform.address("router"))).unwrap();
        // These two are APIs, with no page at their root.
        let page = match path {
            "/fastapi" => "/docs",
            "/starlette" => "/notes/",
            _ => "",
        };
        let mut reply = platform.get(&format!("{path}{page}")).await;
        if let Some(location) = reply.headers.get("location") {
            let target =
                reqwest::Url::parse(url.trim_end()).unwrap().join(location.to_str().unwrap()).unwrap();
            reply = platform.get(target.path()).await;
        }
        assert_eq!(reply.status, 200, "{folder:?}: {reply:?}");
    }
}
