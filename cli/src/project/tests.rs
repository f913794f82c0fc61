use std::{fs, path::Path};

use tempfile::TempDir;

use super::*;

pub(super) type Files<'a> = &'a [(&'a str, &'a str)];

const FLASK: &str = "from flask import Flask\n\napp = Flask(__name__)\n";
const FASTAPI: &str = "import fastapi\n\napp: fastapi.FastAPI = fastapi.FastAPI(\n    title='x')\n";
const FACTORY: &str = "def create_app(config=None):\n    app = Flask(__name__)\n    return app\n";
const WSGI: (&str, &str) = ("mysite/wsgi.py", "application = get_wsgi_application()\n");
const ASGI: (&str, &str) = ("mysite/asgi.py", "application = get_asgi_application()\n");
const REQUIREMENTS: (&str, &str) = ("requirements.txt", "six\n");
const MANIFEST: (&str, &str) = ("package.json", "{}");
const EXPRESS: &str = "const express = require('express');\nconst app = express();\nmodule.exports = app;\n";
const HONO: &str = "const app = new Hono<{ Bindings: B }>()\nexport default app\n";
const GO_MAIN: &str = "package main\n\nfunc main() {\n}\n";

pub(super) fn folder_with<T: AsRef<[u8]>>(files: &[(&str, T)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// The runtime, the entry point, the requests at a time and the build, or else the error.
pub(super) fn summary(path: &Path, hints: &Hints) -> String {
    match recognize(&ProjectFiles::scan(path).unwrap(), hints) {
        Ok(Recipe { runtime, entrypoint, requests_per_pod, builder, build_command, .. }) => {
            let builder = builder.map_or("", |builder| builder.name());
            let summary =
                format!("{} [{entrypoint}] {requests_per_pod} {builder} {build_command}", runtime.name());
            summary.trim_end().to_owned()
        }
        Err(error) => format!("{error:#}"),
    }
}

/// Each project must give the same result in every way that its files may be saved.
#[track_caller]
pub(super) fn check(files: Files, expected: &str) {
    let as_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    type Saver<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let savers: [Saver; 3] = [&|text| text.into(), &|text| as_windows(text).into(), &|text| {
        as_windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()
    }];
    for save in savers {
        let saved: Vec<_> = files.iter().map(|(name, text)| (*name, save(text))).collect();
        assert_eq!(summary(folder_with(&saved).path(), &Hints::default()), expected);
    }
}

#[test]
fn python_applications_are_found_in_each_layout() {
    check(&[("app.py", FLASK), REQUIREMENTS], "python [app:app] 8 python");
    check(&[("app.py", FLASK), ("tests/fake.py", FLASK), ("test_app.py", FLASK)], "python [app:app] 8");
    check(&[("src/shop/main.py", FASTAPI), ("pyproject.toml", "")], "python [shop.main:app] 100 python");
    check(&[("src/main.py", FASTAPI), ("src/__init__.py", "")], "python-fastapi [src.main:app] 100");
    check(&[("shop/__init__.py", FACTORY)], "python [shop:create_app()] 8");
    check(&[("shop/__init__.py", FACTORY), ("wsgi.py", "app = create_app()\n")], "python [wsgi:app] 8");
    check(&[("web.py", "api = Starlette()\n"), REQUIREMENTS], "python [web:api] 100 python");
    check(&[("raw.py", "async def app(scope, receive, send):\n    pass\n")], "python [raw:app] 100");
    check(&[("raw.py", "def application(environ, start):\n    pass\n")], "python [raw:application] 8");
    check(&[("a.py", "app = FastAPI()\napplication = Wrap(app)\n")], "python-fastapi [a:application] 100");
    check(&[("main.py", "def main():\n    return 'x'\n")], "python [main.main] 1");
}

#[test]
fn django_is_served_by_wsgi_unless_it_shows_a_need_for_asgi() {
    let celery = ("mysite/celery.py", "app = Celery('x')\n");
    let manage = ("manage.py", "def main():\n    pass\n\nif __name__ == '__main__':\n    main()\n");
    check(&[WSGI, ASGI, celery, manage, MANIFEST], "python [mysite.wsgi:application] 8");
    let channels =
        ("mysite/asgi.py", "http = get_asgi_application()\napplication = ProtocolTypeRouter({})\n");
    check(&[WSGI, channels], "python [mysite.asgi:application] 100");
}

#[test]
fn comments_and_long_strings_are_not_code() {
    let documented = "\"\"\"Use it so:\n\napp = Flask(__name__)\n\"\"\"\n# app = Flask(__name__)\n";
    check(&[("app.py", FLASK), ("plugin.py", documented)], "python [app:app] 8");
    let commented = "/*\nmodule.exports = { fetch() {} };\n*/\n// app.listen(80)\n";
    check(&[("app.js", EXPRESS), ("index.js", commented)], "node [app] 100");
}

#[test]
fn a_procfile_names_the_application_or_the_server() {
    for (command, expected) in [
        ("gunicorn -b 0.0.0.0:$PORT b:app", "python [b:app] 8"),
        ("gunicorn 'c:create_app()'", "python [c:create_app()] 8"),
        ("gunicorn mysite.wsgi --log-file -", "python [mysite.wsgi:application] 8"),
        ("python -m uvicorn --factory c:create_app", "python [c:create_app()] 100"),
        ("ruby server.rb -p $PORT", "server [] 100"),
    ] {
        let procfile = format!("# Processes\nworker: python a.py\nweb: {command}\n");
        check(
            &[("a.py", FLASK), ("b.py", FLASK), ("c.py", FACTORY), WSGI, ("Procfile", &procfile)],
            expected,
        );
    }
    check(&[("s.py", "serve()\n"), REQUIREMENTS, ("Procfile", "web: python3 s.py")], "server [] 100 python");
}

#[test]
fn node_applications_handlers_and_servers_are_told_apart() {
    let starter = ("server.js", "require('./app').listen(process.env.PORT);\n");
    check(&[MANIFEST, ("app.js", EXPRESS), starter], "node [server] 100 node");
    let guarded = ("server.js", "if (require.main === module) require('./app').listen(80);\n");
    check(&[MANIFEST, ("app.js", EXPRESS), guarded], "node [app] 100 node");
    check(&[("package.json", r#"{"main": "./lib/web.js"}"#), ("lib/web.js", EXPRESS)], "node [] 100 node");
    check(&[("src/index.ts", HONO), ("src/routes/books.ts", HONO)], "node [src/index] 100");
    check(&[("app.mjs", "export const web = express();\n")], "node [app.web] 100");
    check(&[("index.js", "export default {\n  async fetch(request) {},\n};\n")], "node [index] 100");
    check(&[("hello.js", "module.exports = async (context) => ({});\n")], "node [hello] 1");

    let unexported = ("index.js", "const app = express();\napp.listen(process.env.PORT);\n");
    check(&[MANIFEST, unexported, ("admin/pages.js", EXPRESS)], "node [index] 100 node");
    let manifest = ("package.json", r#"{"scripts": {"start": "node ./lib/web.js"}}"#);
    check(&[manifest, unexported, ("lib/web.js", unexported.1)], "node [lib/web] 100 node");
    let manifest = ("package.json", r#"{"scripts": {"start": "next start"}}"#);
    check(&[manifest, ("pages/a.js", ""), ("pages/b.js", "")], "server [npm start] 100 node");
}

#[test]
fn a_build_script_is_run_and_its_output_is_loaded() {
    let manifest = ("package.json", r#"{"main": "dist/index.js", "scripts": {"build": "tsc"}}"#);
    check(&[manifest, ("src/index.ts", HONO)], "node [] 100 node build --script build");

    let config = ("tsconfig.json", "{\n  // \"outDir\": \"./\",\n  \"outDir\": \"./dist/\",\n}");
    let starter = ("src/index.ts", "import app from './app.js'\nconsole.log(app)\n");
    let stale = ("dist/old.js", EXPRESS);
    check(
        &[manifest, config, starter, stale, ("src/app.ts", HONO)],
        "node [dist/app] 100 node build --script build",
    );
}

#[test]
fn go_programs_are_servers_and_the_rest_are_handlers() {
    let module = ("go.mod", "module x\n");
    check(
        &[module, ("main.go", GO_MAIN), ("cmd/x/main.go", GO_MAIN)],
        "server [./server] 100 go build --server",
    );
    check(&[module, ("cmd/x/main.go", GO_MAIN)], "server [./server] 100 go build --server ./cmd/x");
    check(&[("h.go", "func Hello(w http.ResponseWriter, r *http.Request) {}\n")], "go [Hello] 1 go");
}

#[test]
fn what_is_unclear_is_listed_with_the_flag_that_settles_it() {
    let two = [("a.py", FLASK), ("b.py", FASTAPI), REQUIREMENTS];
    check(&two, "found 2 Python entry points: a:app, b:app; choose one with --entrypoint");
    let hints = Hints { entrypoint: Some("b:app".into()), ..Hints::default() };
    assert_eq!(summary(folder_with(&two).path(), &hints), "python [b:app] 100 python");

    let mixed = [("a.py", FLASK), ("app.js", EXPRESS)];
    check(
        &mixed,
        "found 2 things to run: a Flask application at a:app, an Express application in app.js; \
         choose one with --language",
    );
    let hints = Hints { language: Some(Language::Node), ..Hints::default() };
    assert_eq!(summary(folder_with(&mixed).path(), &hints), "node [app] 100");

    check(
        &[("cmd/a/main.go", GO_MAIN), ("cmd/b/main.go", GO_MAIN)],
        "found 2 Go programs: ./cmd/a, ./cmd/b; choose one with --buildcmd 'build --server PACKAGE'",
    );
    let unknown = summary(folder_with(&[("app.rb", ""), ("lib/a.rb", "")]).path(), &Hints::default());
    assert!(unknown.starts_with("found no application, handler or Procfile in app.rb, lib/;"), "{unknown}");
    check(
        &[("package.json", "{\n,}"), ("a.js", "")],
        "package.json is not valid JSON: key must be a string at line 2 column 1",
    );
}

#[test]
fn a_single_file_is_recognized_without_its_neighbours() {
    let folder = folder_with(&[("my-app.py", FLASK), REQUIREMENTS, ("web.ts", HONO)]);
    assert_eq!(summary(&folder.path().join("my-app.py"), &Hints::default()), "python [main:app] 8");
    assert_eq!(summary(&folder.path().join("web.ts"), &Hints::default()), "node [] 100");
}

fn packed_names(root: &Path) -> String {
    let files = ProjectFiles::scan(root).unwrap();
    let packed = files.select().unwrap().files();
    let names = packed.iter().map(|path| path.strip_prefix(files.root()).unwrap().display().to_string());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn ignore_rules_come_from_the_folder_its_parents_and_its_children() {
    let folder = folder_with::<&[u8]>(&[
        (".gitignore", b"\xef\xbb\xbf*.log\r\n# caf\xe9\r\n/app/private/\r\n"),
        ("app/.gitignore", b"dist/\n!keep.log\n[broken\n"),
        ("app/.fissileignore", b"!dist/\n.*ignore\n"),
        ("app/a.log", b""),
        ("app/keep.log", b""),
        ("app/dist/a.js", b""),
        ("app/private/key", b""),
        ("app/sub/.gitignore", b"/a.txt"),
        ("app/sub/a.txt", b""),
        ("app/a.txt", b""),
    ]);
    let root = folder.path().join("app");
    assert_eq!(packed_names(&root), "a.txt dist/a.js keep.log");

    // The rules above a repository are not its own.
    fs::create_dir(root.join(".git")).unwrap();
    assert_eq!(packed_names(&root), "a.log a.txt dist/a.js keep.log private/key");
}

#[test]
fn what_tools_leave_and_environment_files_always_stay_out() {
    let names = "app.py .env sub/.env.local .env.example .git/HEAD node_modules/a/b.js any/pyvenv.cfg \
                 __pycache__/a.pyc deploy/fission-deployment-config.yaml .app.py.swp app.py~ #app.py# 4913";
    let files: Vec<_> = names.split_whitespace().map(|name| (name, "")).collect();
    assert_eq!(packed_names(folder_with(&files).path()), ".env.example app.py");
}

#[tokio::test(start_paused = true)]
async fn only_a_change_to_a_deployed_file_ends_the_wait() {
    let folder = folder_with(&[("app.py", "one"), (".gitignore", "*.log")]);
    let known = ProjectFiles::scan(folder.path()).unwrap();
    let next = || tokio::time::timeout(std::time::Duration::from_secs(1), changes::next(&known));

    fs::write(folder.path().join("a.log"), "").unwrap();
    fs::write(folder.path().join(".app.py.swp"), "").unwrap();
    assert!(next().await.is_err());

    fs::write(folder.path().join("app.py"), "three").unwrap();
    assert!(!next().await.unwrap().unwrap().files.has_same_files(&known));
}
