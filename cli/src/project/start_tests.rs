//! A project starts as it says that it does, or the user is told what differs.

use super::{
    tests::{Files, check, folder_with, summary},
    *,
};

const LISTENER: &str = "require('http').createServer(handle).listen(process.env.PORT);\n";
const SERVER: (&str, &str) = ("server.js", LISTENER);
const EXPRESS: (&str, &str) = ("app.js", "const app = express();\nmodule.exports = app;\n");
const WWW: (&str, &str) = ("bin/www", LISTENER);
const TSCONFIG: (&str, &str) = ("tsconfig.json", r#"{"compilerOptions": {"outDir": "./dist"}}"#);
const NEST: [(&str, &str); 3] = [
    (
        "package.json",
        r#"{"scripts": {"build": "nest build", "start": "nest start", "start:prod": "node dist/main"}}"#,
    ),
    ("src/main.ts", "await app.listen(3000);\n"),
    TSCONFIG,
];
const FLASK: &str = "app = Flask(__name__)\n";
const APP: (&str, &str) = ("app.py", FLASK);
const WSGI: &str = "application = get_wsgi_application()\n";
const REQUIREMENTS: (&str, &str) = ("requirements.txt", "six\n");

fn starting_with(command: &str) -> String {
    serde_json::json!({"scripts": {"start": command}}).to_string()
}

fn recipe(files: Files) -> Recipe {
    recognize(&ProjectFiles::scan(folder_with(files).path()).unwrap(), &Hints::default()).unwrap()
}

fn named(files: Files, entrypoint: &str) -> String {
    summary(folder_with(files).path(), &Hints { entrypoint: Some(entrypoint.into()), ..Hints::default() })
}

fn variables(files: Files) -> String {
    let pairs: Vec<_> =
        recipe(files).variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.join(",")
}

#[track_caller]
fn assert_noted(files: Files, part: &str) {
    let notes = recipe(files).notes;
    assert_eq!(notes.iter().filter(|note| note.contains(part)).count(), 1, "{notes:?}");
}

#[track_caller]
fn assert_no_notes(files: Files) {
    assert_eq!(recipe(files).notes, [""; 0]);
}

#[track_caller]
fn assert_refused(files: Files, part: &str) {
    let error = summary(folder_with(files).path(), &Hints::default());
    assert!(error.contains(part), "{error}");
}

#[test]
fn the_script_that_node_is_given_is_the_entry_point() {
    let manifest = starting_with("node ./bin/www");
    check(&[("package.json", &manifest), EXPRESS, WWW], "node [bin/www] 100 node");
    assert_no_notes(&[("package.json", &manifest), EXPRESS, WWW]);
    check(&[("Procfile", "web: node bin/www"), EXPRESS, WWW], "node [bin/www] 100");
    check(
        &[("Procfile", "web: npm start"), ("package.json", &manifest), EXPRESS, WWW],
        "node [bin/www] 100 node",
    );

    let indirect = ("boot.js", "connect().then(require('./lib/run'));\n");
    check(&[("package.json", &starting_with("node boot.js")), EXPRESS, indirect], "node [boot] 100 node");
    let dotted = ("app.server.js", LISTENER);
    check(
        &[("package.json", &starting_with("node app.server.js")), EXPRESS, dotted],
        "node [app.server.js] 100 node",
    );
    check(
        &[("package.json", &starting_with("node .")), ("index.js", LISTENER), SERVER],
        "node [index] 100 node",
    );
    let handler = ("index.js", "module.exports = async () => ({});\n");
    check(&[("package.json", &starting_with("node index.js")), handler], "node [index] 1 node");
}

#[test]
fn the_built_file_is_served_and_named() {
    check(&NEST, "node [dist/main] 100 node build --script build");
    let plain = ("package.json", r#"{"scripts": {"build": "nest build", "start": "nest start"}}"#);
    check(&[plain, NEST[1], TSCONFIG], "node [dist/main] 100 node build --script build");
    let bundled =
        ("package.json", r#"{"scripts": {"build": "esbuild src/main.ts", "start": "node out/a.js"}}"#);
    check(&[bundled, NEST[1]], "node [out/a] 100 node build --script build");

    let manifest = r#"{"main": "dist/index.js", "scripts": {"build": "tsc", "start": "node dist/index.js"}}"#;
    let built = recipe(&[("package.json", manifest), TSCONFIG, ("src/index.ts", LISTENER)]);
    assert_eq!(built.description, "a Node.js application in dist/index.js, which is built from src/index.ts");
}

#[test]
fn a_node_application_that_the_user_names_is_still_an_application() {
    assert_eq!(named(&[EXPRESS, WWW], "bin/www"), "node [bin/www] 100");
    assert_eq!(named(&NEST, "dist/main"), "node [dist/main] 100 node build --script build");
    assert_eq!(named(&[EXPRESS, ("a.js", "exports.run = () => {};\n")], "a.run"), "node [a.run] 1");
}

#[test]
fn a_start_command_that_the_runtime_cannot_match_is_run_itself() {
    for (command, reason) in [
        ("node -r ./pre.js server.js", "flags or arguments"),
        ("node server.js --mode prod", "flags or arguments"),
        ("node --env-file=settings server.js", "flags or arguments"),
        ("node migrate.js && node server.js", "several commands"),
        ("node migrate.js;node server.js", "several commands"),
        ("NODE_OPTIONS=--inspect node server.js", "sets NODE_OPTIONS"),
        ("DATA=$HOME/data node server.js", "sets DATA"),
        ("dotenv -- node server.js", "through dotenv"),
        ("tsx server.js", "needs tsx (add it to package.json"),
        ("npx ts-node server.js", "needs ts-node"),
    ] {
        let files = [("package.json", &*starting_with(command)), SERVER, ("settings", "")];
        check(&files, "server [npm start] 100 node");
        assert_noted(&files, reason);
    }
    let hook = ("package.json", r#"{"scripts": {"prestart": "node b.js", "start": "node server.js"}}"#);
    check(&[hook, SERVER], "server [npm start] 100 node");
    assert_noted(&[hook, SERVER], "`prestart`");
    check(&[("Procfile", "web: node -r x server.js"), SERVER], "server [node -r x server.js] 100");

    let forking = format!("const cluster = require('node:cluster');\n{LISTENER}");
    let forking = ("server.js", forking.as_str());
    check(&[("package.json", &starting_with("node server.js")), forking], "server [npm start] 100 node");
    check(&[forking], "server [node server.js] 100");
}

#[test]
fn leading_variables_and_watchers_leave_it_in_the_runtime() {
    let manifest = starting_with("cross-env B='x y' node server.js");
    let files = [("package.json", &*manifest), ("Procfile", "web: A=1 npm start"), SERVER];
    check(&files, "node [server] 100 node");
    assert_eq!(variables(&files), "A=1,B=x y");

    for command in
        ["nodemon server.js", "tsx watch server.js", "node --watch server.js", "nodemon -L server.js"]
    {
        check(
            &[("package.json", &starting_with(command)), SERVER, ("index.js", LISTENER)],
            "node [server] 100 node",
        );
    }
}

#[test]
fn what_the_node_runtime_leaves_undone_is_said() {
    let manifest = starting_with("node --env-file=.env server.js");
    assert_noted(&[("package.json", &manifest), SERVER, (".env", "A=1")], ".env is not deployed");
    assert_noted(&[("package.json", &starting_with("wrangler dev")), EXPRESS], "`wrangler dev` is not run");
    let guarded = format!("{}if (require.main === module) connect();\n", EXPRESS.1);
    assert_noted(
        &[("package.json", &starting_with("node app.js")), ("app.js", &guarded)],
        "as the main program",
    );
}

#[test]
fn an_ignored_script_that_nothing_builds_is_named() {
    let advice = "ignore rules leave out dist; keep that with the line `!dist`";
    let manifest = ("package.json", r#"{"main": "dist/index.js"}"#);
    let built = ("dist/index.js", LISTENER);
    let rules = (".gitignore", "dist/\n");
    assert_refused(&[manifest, built, rules], advice);
    assert_refused(&[("package.json", &starting_with("node dist/index.js")), built, rules, EXPRESS], advice);
    check(&[manifest, built, rules, (".fissileignore", "!dist\n")], "node [] 100 node");
}

#[test]
fn state_in_an_instance_is_noted() {
    let sockets = recipe(&[("package.json", r#"{"dependencies": {"socket.io": "4"}}"#), SERVER]);
    assert_eq!((sockets.max_instances, sockets.requests_per_pod), (Some(1), 10_000));
    assert_eq!(recipe(&[SERVER]).max_instances, None);

    assert_noted(&[APP, ("db.sqlite3", "")], "own copy of the SQLite database db.sqlite3");
    assert_noted(&[SERVER, ("db.js", "require('better-sqlite3')('./data/a.db')")], "database a.db");
    assert_noted(&[SERVER, ("a.js", "require('express-session')({ secret })")], "express-session's");
    assert_no_notes(&[SERVER, ("a.js", "require('express-session')({ secret, store })"), ("Thumbs.db", "")]);
}

#[test]
fn a_python_servers_options_are_applied() {
    let procfile = ("Procfile", "web: MODE=prod gunicorn -e X=1 --env=Y=a=b -b :$PORT app:app");
    assert_eq!(variables(&[APP, procfile]), "MODE=prod,X=1,Y=a=b");
    assert_no_notes(&[APP, procfile, REQUIREMENTS]);

    for (command, expected) in [
        ("gunicorn --chdir web app:app", "python [web//app:app] 8"),
        ("cd web && gunicorn app:app", "python [web//app:app] 8"),
        ("gunicorn --pythonpath=./web/ app:app", "python [web//app:app] 8"),
        ("uvicorn app:app --app-dir web", "python [web//app:app] 100"),
        ("PYTHONPATH=src gunicorn shop:app", "python [shop:app] 8"),
        ("gunicorn \"app:create_app('prod')\"", "python [app:create_app('prod')] 8"),
    ] {
        let procfile = format!("web: {command}");
        check(&[APP, ("web/app.py", FLASK), ("src/shop.py", FLASK), ("Procfile", &procfile)], expected);
    }
}

#[test]
fn what_the_python_runtime_leaves_undone_is_said() {
    for (procfile, note) in [
        ("web: gunicorn -c settings.py app:app", "without `-c settings.py`"),
        ("web: A=$B gunicorn app:app", "without A;"),
        ("web: gunicorn --pythonpath lib app:app", "without the import folder lib"),
        ("web: python init.py && gunicorn app:app", "is not run"),
        ("web: python app.py", "`python app.py` is not run"),
        ("release: python init.py\nweb: gunicorn app:app", "not run: release"),
    ] {
        assert_noted(&[APP, ("Procfile", procfile)], note);
    }
}

#[test]
fn an_application_in_a_subfolder_is_imported_from_there() {
    let site = [("site1/manage.py", ""), ("site1/site1/__init__.py", ""), ("site1/site1/wsgi.py", WSGI)];
    check(&[site[0], site[1], site[2], REQUIREMENTS], "python [site1//site1.wsgi:application] 8 python");

    for (import, expected) in [
        ("import util", "python [app//main:app] 8"),
        ("from app import util", "python [app.main:app] 8"),
        ("from . import util", "python [app.main:app] 8"),
        ("import os", "python [app.main:app] 8"),
    ] {
        check(&[("app/main.py", &format!("{import}\n{FLASK}")), ("app/util.py", "")], expected);
    }
    let files = [("backend/app.py", FLASK), ("backend/requirements.txt", ""), ("a/requirements.txt", "")];
    check(&files, "python [backend//app:app] 8");
    assert_noted(&files, "deploy the folder backend instead");
}

#[test]
fn python_modules_are_named_as_python_imports_them() {
    let package = ("app/__init__.py", "def create_app():\n    return Flask(__name__)\n");
    let files = [("app.py", "app = create_app()\n"), package];
    check(&files, "python [app:create_app()] 8");
    assert_noted(&files, "app.py is not run");

    let files = [("app/__init__.py", ""), ("app/main.py", "app = FastAPI()\n"), REQUIREMENTS];
    assert_eq!(named(&files, "./app/main.py"), "python [app.main:app] 100 python");
    assert_eq!(named(&files, "app/main.py:app"), "python [app.main:app] 100 python");
    assert!(named(&files, "main.py").contains("main.py, which is not among the files"));

    check(&[("my-app.py", FLASK)], "python [my-app:app] 8");
    check(&[("app-old.py", FLASK), APP], "python [app:app] 8");
}

#[test]
fn what_keeps_a_python_application_from_being_served_is_named() {
    assert_refused(
        &[("app.py", "def create_app(name):\n    pass\n")],
        "create_app in app.py needs arguments",
    );
    assert_refused(&[("app.py", "from bottle import run\nrun()\n")], "add `app = bottle.default_app()`");
    check(&[("app.py", "import bottle\napp = bottle.default_app()\n")], "python [app:app] 8");
    assert_refused(&[("app.v2.py", FLASK)], "can't import app.v2.py");
}

#[test]
fn dependencies_that_are_not_installed_are_named() {
    assert_noted(&[APP, ("Pipfile", ""), ("pyproject.toml", "[tool.ruff]")], "pipenv requirements");
    assert_noted(
        &[APP, ("requirements/base.txt", ""), ("requirements/prod.txt", "")],
        "`-r requirements/prod.txt`",
    );
    assert_noted(&[APP, ("setup.py", "setup(install_requires=['six'])")], "in setup.py are not installed");
    let script = format!("# /// script\n# dependencies = ['six']\n# ///\n{FLASK}");
    assert_noted(&[("app.py", &script)], "the header of app.py");
    assert_no_notes(&[APP, ("Pipfile", ""), REQUIREMENTS]);
}

#[test]
fn a_fastapi_handler_gets_the_fastapi_environment() {
    let handler = ("fh.py", "from fastapi import Request\nasync def main(request: Request):\n    pass\n");
    check(&[handler], "python-fastapi [fh.main] 1");
    check(&[handler, REQUIREMENTS], "python-fastapi [fh.main] 1 python");
}
