//! Node.js applications that expect to be the process's own program.

use fissile_environments::Runtime::Node;
use fissile_test_wait::{soon, until_true};
use tokio::io::AsyncWriteExt;

use crate::node_apps::load_with;
use crate::support::Host;

const SKIPPED: &str = "was not run as the main module";
const ROUTE: &str =
    "app.get('/', (_, response) => response.send(app.locals.state ?? 'bare')); console.log('ran');";
const SET_UP: &str = "setTimeout(() => { app.locals.state = 'set up'; app.listen(3000) }, 50)";

fn commonjs(ending: &str) -> String {
    format!("const app = require('express')(); {ROUTE}\n{ending}")
}

/// Its `/throw` and `/reject` never answer.
fn failing(listener: &str) -> String {
    commonjs(&format!(
        "app.get('/throw', () => {{ setTimeout(() => {{ throw new Error('boom') }}) }});
         app.get('/reject', () => {{ Promise.reject(new Error('boom')) }});
         {listener}; module.exports = app"
    ))
}

fn call(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\nX-Fission-Function-Selector: f\r\n\r\n")
}

#[tokio::test]
async fn an_uncaught_error_ends_an_application_and_its_callers_wait() {
    for path in ["/throw", "/reject"] {
        let mut host = Host::running(Node, &failing("")).await;
        assert_eq!(host.raw(&call(path)).await, "");
        assert_eq!(soon(host.process.wait()).await.unwrap().code(), Some(1));
        assert!(host.log().contains("Error: boom"), "{}", host.log());
    }
}

#[tokio::test]
async fn an_application_that_listens_for_uncaught_errors_or_shares_its_host_lives_on() {
    for (many, listener, path) in [
        (false, "process.once('uncaughtException', console.log)", "/throw"),
        (false, "process.on('uncaughtException', console.log)", "/reject"),
        (false, "process.on('unhandledRejection', (error) => console.log(error))", "/reject"),
        (true, "", "/throw"),
    ] {
        let host = Host::start_with(Node, many, &[]).await;
        host.load_folder(&[("a.js", &failing(listener))], "", "f").await.ok();
        let mut caller = host.connect().await;
        caller.write_all(call(path).as_bytes()).await.unwrap();
        until_true("the error", async || host.log().contains("Error: boom")).await;
        assert_eq!(host.select("f").await.ok(), "bare", "{listener}");
    }
}

#[tokio::test]
async fn an_application_that_tests_for_the_main_module_runs_once_as_that() {
    let mut scripts = Vec::new();
    for export in ["", "module.exports = app;", "module.exports = { app };", "exports.helper = () => {};"] {
        scripts.push(("a.js", commonjs(&format!("{export} if (require.main === module) {SET_UP}"))));
    }
    scripts.push(("a.js", commonjs(&format!("if (!module.parent) {SET_UP}\r\nmodule.exports = app\r\n"))));
    scripts.push(("a.ts", commonjs(&format!("export default app; if (require.main === module) {SET_UP}"))));
    for test in [
        "process.argv[1] === url.fileURLToPath(import.meta.url)",
        "import.meta.url === url.pathToFileURL(process.argv[1]).href",
        "import.meta.main",
    ] {
        let start = "#!/usr/bin/env node\nimport url from 'url';\nimport express from 'express'; const app = express();";
        for (name, export) in [("a.mjs", ""), ("a.js", "export default app;"), ("a.ts", "export { app };")] {
            scripts.push((name, format!("{start} {ROUTE} {export} if ({test}) {SET_UP}")));
        }
    }

    for (name, source) in scripts {
        let package = Host::start(Node).await;
        package.load_folder(&[(name, &source)], "", "").await.ok();
        let single = Host::start(Node).await;
        load_with(&single, &source, &[("x-fissile-file-name", name)]).await.ok();
        for host in [package, single] {
            assert_eq!(host.get("/").await.ok(), "set up", "{name}: {source}");
            let log = host.log();
            assert_eq!(log.matches("ran\n").count(), 1, "{name}: {source}");
            assert!(!log.contains(SKIPPED) && !log.contains("?package"), "{name}: {source}\n{log}");
        }
    }
}

#[tokio::test]
async fn a_module_that_the_main_one_imports_is_not_main() {
    let main = "import http from 'http'; import { isMain } from './b.mjs';
        if (process.argv[1] === (await import('url')).fileURLToPath(import.meta.url))
            http.createServer((_, response) => response.end(`${isMain}`)).listen(3000);";
    let library = "export const isMain = Boolean(import.meta.main)";
    for ending in ["", "import.meta.main"] {
        let host = Host::start(Node).await;
        host.load_folder(&[("a.mjs", &format!("{main} {ending}")), ("b.mjs", library)], "a", "").await.ok();
        assert_eq!(host.get("/").await.ok(), "false");
    }
}

#[tokio::test]
async fn a_handler_is_never_the_main_module() {
    let start = "const handler = () => ({ status: 200, body: 'handler' });
        const develop = (server) => { process.exit(3); server.listen(3000) };";
    let commonjs = "if (require.main === module) develop();";
    let module = "if (import.meta.main || import.meta.url.endsWith(process.argv[1])) develop();";
    for (entry_point, test, export) in [
        ("", commonjs, "module.exports = handler"),
        ("", commonjs, "module.exports = async () => handler()"),
        ("", commonjs, "module.exports = { default: handler }"),
        ("", commonjs, "exports['default'] = handler"),
        ("a.handler", commonjs, "module.exports = { handler }"),
        ("handler", commonjs, "exports.handler = handler"),
        ("", module, "export default handler"),
        ("", module, "export { handler as default }"),
    ] {
        let host = Host::start(Node).await;
        host.load_file(&format!("{start} {test} {export}"), entry_point).await.ok();
        assert_eq!(host.get("/").await.ok(), "handler", "{export}");
        assert_eq!(host.log(), "", "{export}");
    }
}

#[tokio::test]
async fn the_log_says_when_an_application_was_not_the_main_module() {
    for ending in [
        format!("module.exports = [app][0]; if (require.main === module) {SET_UP}"),
        "module.exports = app; if (require.main === module) process.exit(3)".to_owned(),
    ] {
        let host = Host::running(Node, &commonjs(&ending)).await;
        assert_eq!(host.get("/").await.ok(), "bare");
        assert!(host.log().contains(SKIPPED), "{}", host.log());
    }
}

#[tokio::test]
async fn a_script_that_starts_cluster_workers_is_told_of_the_server_environment() {
    for start in ["start()", "setTimeout(start, 50)", "if (require.main === module) start()"] {
        let source = format!(
            "const cluster = require('node:cluster');
             const start = () => {{ cluster.fork(); cluster.on('exit', () => cluster.fork()) }};
             if (cluster.isPrimary) {{ {start} }} else require('http').createServer().listen(0, '127.0.0.1')"
        );
        let host = Host::start(Node).await;
        let reply = host.load_folder(&[("a.js", &source)], "", "").await;
        let text = reply.failure(&["node:cluster", "server environment"]);
        assert_eq!(host.log(), format!("{text}\n"));
        host.get("/healthz").await.ok();
    }
}
