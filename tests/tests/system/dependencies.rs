//! Dependencies are installed once, and reused for as long as their list stays the same.

use std::fs;

use fissile_tests::{Platform, assert_has, greeting_wheel};

const INSTALLED: &str = "Installing the dependencies of";
const REUSED: &str = "Reused the dependencies";

/// A platform whose builds find Python's packages in the folder `wheels`, and nowhere else.
async fn with_wheels(versions: &[&str]) -> Platform {
    let platform = Platform::start().await;
    for version in versions {
        add_wheel(&platform, version);
    }
    let wheels = platform.path("wheels");
    platform
        .ok(&format!(
            "env create --name py --image fission/python-env --builder fission/python-builder \
             --builder-env PIP_NO_INDEX=1 --builder-env PIP_FIND_LINKS={}",
            wheels.display()
        ))
        .await;
    platform
}

fn add_wheel(platform: &Platform, version: &str) {
    let (name, bytes) = greeting_wheel(version);
    platform.write(&format!("wheels/{name}"), bytes);
}

fn write_code(platform: &Platform, word: &str) {
    platform
        .write("app/main.py", format!("import greeting\ndef main(): return '{word} ' + greeting.VERSION"));
}

const CREATE: &str = "fn create --name f --pkg p --env py --src 'app/*' --url /f --wait";
const UPDATE: &str = "fn update --name f --src 'app/*' --wait";

/// Gives the build's log, which the command doesn't show if the build ends before it looks.
async fn update(platform: &Platform) -> String {
    platform.ok(UPDATE).await;
    platform.ok("pkg info --name p").await
}

#[tokio::test]
async fn an_edit_needs_no_index_even_after_a_restart() {
    let mut platform = with_wheels(&["1.0"]).await;
    platform.write("app/requirements.txt", "greeting\n");
    platform.write("app/old.py", "");
    write_code(&platform, "first");
    assert_has(&platform.ok(CREATE).await, &[INSTALLED, "Successfully installed greeting-1.0"]);
    platform.serves("/f", "first 1.0").await;

    fs::remove_dir_all(platform.path("wheels")).unwrap();
    write_code(&platform, "second");
    assert_has(&update(&platform).await, &[REUSED]);
    platform.serves("/f", "second 1.0").await;

    platform.restart().await;
    fs::remove_file(platform.path("app/old.py")).unwrap();
    platform.write(
        "app/main.py",
        "import greeting, importlib.util as u\ndef main(): return str(u.find_spec('old'))",
    );
    platform.ok(UPDATE).await;
    platform.serves("/f", "None").await;

    // The package keeps the archive of its dependencies from being deleted.
    let checksum = platform.json("pkg info --name p").await["status"]["dependencies"]["checksum"].take();
    let refusal = platform.fails(&format!("archive delete --id sha256-{}", checksum.as_str().unwrap())).await;
    assert_has(&refusal, &["default/p"]);
}

#[tokio::test]
async fn a_changed_list_or_a_rebuild_installs_again() {
    let platform = with_wheels(&["1.0"]).await;
    platform.write("app/requirements.txt", "-r base.txt\n");
    platform.write("app/base.txt", "greeting\n");
    write_code(&platform, "first");
    platform.ok(CREATE).await;

    add_wheel(&platform, "2.0");
    assert_has(&platform.ok("pkg rebuild --name p --wait").await, &[INSTALLED]);
    platform.serves("/f", "first 2.0").await;
    write_code(&platform, "second");
    assert_has(&update(&platform).await, &[REUSED]);
    platform.serves("/f", "second 2.0").await;

    platform.write("app/base.txt", "greeting<2\n");
    assert_has(&update(&platform).await, &[INSTALLED]);
    platform.serves("/f", "second 1.0").await;

    platform.write("app/base.txt", "absent-module\n");
    assert_has(&platform.run(UPDATE).await.stdout, &["absent-module", "exited with code 1"]);
    assert_eq!(platform.get("/f").await.body, "second 1.0");
}

#[tokio::test]
async fn a_dependency_among_the_sources_files_is_installed_each_time() {
    let platform = with_wheels(&["1.0"]).await;
    let (name, bytes) = greeting_wheel("3.0");
    platform.write(&format!("app/vendor/{name}"), bytes);
    platform.write("app/requirements.txt", format!("vendor/{name}\n"));
    write_code(&platform, "first");
    platform.ok(CREATE).await;

    write_code(&platform, "second");
    assert_has(&update(&platform).await, &["Successfully installed greeting-3.0"]);
    platform.serves("/f", "second 3.0").await;
}

#[tokio::test]
async fn a_pyproject_is_installed_at_its_locked_versions() {
    let platform = with_wheels(&["1.0", "1.5", "2.0"]).await;
    write_code(&platform, "has");
    platform
        .write("app/pyproject.toml", "\u{feff}[project]\r\nname = 'app'\r\ndependencies = ['Greeting']\r\n");
    // The folder wraps the project, as in a zip from GitHub.
    platform.ok("fn create --name f --env py --src app --url /f --wait").await;
    platform.serves("/f", "has 2.0").await;

    platform.write("app/uv.lock", "[[package]]\nname = 'greeting'\nversion = '1.0'\n");
    platform.ok(UPDATE).await;
    platform.serves("/f", "has 1.0").await;

    fs::remove_file(platform.path("app/uv.lock")).unwrap();
    platform.write("app/pyproject.toml", "[tool.poetry.dependencies]\npython = '^3.9'\ngreeting = '^1.0'\n");
    platform.ok(UPDATE).await;
    platform.serves("/f", "has 1.5").await;

    for (pyproject, cause) in [
        (
            "[project]\ndependencies = ['greeting']\n[tool.uv.sources]\ngreeting.path = '..'",
            "takes greeting from",
        ),
        ("[project]\ndependencies = ['greeting']\n[[tool.uv.index]]\nname = 'own'", "names a package index"),
        ("[project]\ndynamic = ['dependencies']", "dynamic dependencies"),
        ("[project]\ndependencies = 'greeting'", "must be a list"),
        ("[project", "pyproject.toml is not valid TOML"),
    ] {
        platform.write("app/pyproject.toml", pyproject);
        let output = platform.run(UPDATE).await;
        assert!(!output.status.success() && !output.stdout.contains("Traceback"), "{output:#?}");
        assert_has(&output.stdout, &[cause]);
    }
}

#[tokio::test]
async fn node_modules_are_reused_and_the_projects_own_scripts_still_run() {
    let platform = Platform::start().await;
    platform.ok("env create --name js --image fission/node-env --builder fission/node-builder").await;
    let write_project = |scripts: &str, word: &str| {
        let dependencies = r#""dependencies": {"pluralize": "8.0.0"}"#;
        platform.write(
            "app/package.json",
            format!(r#"{{"main": "out.js", {dependencies}, "scripts": {scripts}}}"#),
        );
        let code =
            format!("module.exports = () => ({{ status: 200, body: require('pluralize')('{word}') }})");
        platform.write("app/in.js", code);
    };
    write_project(r#"{"build": "cp in.js out.js"}"#, "mouse");
    platform.ok("fn create --name f --pkg p --env js --src 'app/*' --url /f --wait").await;
    platform.serves("/f", "mice").await;

    write_project(r#"{"build": "cp in.js out.js"}"#, "goose");
    assert_has(&update(&platform).await, &[REUSED, "up to date"]);
    platform.serves("/f", "geese").await;

    // A project that runs without its `build` script doesn't have it run, unless the command says so.
    write_project(r#"{"build": "exit 7"}"#, "child");
    fs::rename(platform.path("app/in.js"), platform.path("app/out.js")).unwrap();
    assert_has(&update(&platform).await, &[REUSED]);
    platform.serves("/f", "children").await;
    let forced = platform.run(&format!("{UPDATE} --buildcmd 'build --script build'")).await;
    assert_has(&forced.stdout, &[REUSED, "exited with code 7"]);
}

#[tokio::test]
#[ignore = "needs go"]
async fn a_go_servers_modules_are_downloaded_once() {
    let platform = Platform::start().await;
    // With a cache in the build's own temporary folder, each build starts with none, as in a pod.
    platform
        .ok("env create --name go --image fissile/server-env --builder fission/go-builder \
             --buildcmd 'build --server' --builder-env GOMODCACHE=/tmp/modules --builder-env GOFLAGS=-modcacherw")
        .await;
    platform.write("app/go.mod", include_str!("../../../examples/go/src/go.mod"));
    platform.write("app/go.sum", include_str!("../../../examples/go/src/go.sum"));
    let write_server = |value: &str| {
        let code = format!(
            r#"package main
            import ("fmt"; "net/http"; "os"; "github.com/google/uuid")
            func main() {{
                _, err := os.Stat(".go-downloads")
                answer := func(w http.ResponseWriter, _ *http.Request) {{ fmt.Fprint(w, {value}, " ", err != nil) }}
                http.ListenAndServe(":"+os.Getenv("PORT"), http.HandlerFunc(answer))
            }}"#
        );
        platform.write("app/main.go", code);
    };
    write_server("uuid.RFC4122");
    platform.ok("fn create --name f --pkg p --env go --src 'app/*' --url /f --wait").await;
    platform.serves("/f", "RFC4122 true").await;

    write_server("uuid.Microsoft");
    let log = update(&platform).await;
    assert!(log.contains(REUSED) && !log.contains("downloading"), "{log}");
    platform.serves("/f", "Microsoft true").await;
}
