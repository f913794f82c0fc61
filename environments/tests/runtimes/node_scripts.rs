//! TypeScript, the script that a Node.js package starts with, and the names in errors.

use fissile_environments::Runtime::Node;

use crate::node_apps::load_with;
use crate::support::Host;

const FILE_NAME: &str = "x-fissile-file-name";
const TYPE_MODULE: (&str, &str) = ("package.json", r#"{"type": "module"}"#);

#[tokio::test]
async fn a_single_typescript_file_runs_and_its_lines_keep_their_numbers() {
    let source = "import type { Absent } from 'absent';
        import express, { Request } from 'express';
        interface Unused {
            a: Absent;
        }
        enum Colour { Red, Green }
        class Box<T> { constructor(readonly value: T) {} }
        export default express()
            .get('/', (_: Request, response) => response.send(new Box(Colour[1]).value))
            .get('/line', (_, response) => response.send(new Error().stack!.split('\\n')[1]));";
    let as_saved_on_windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    for source in [source, &format!("{source} await import.meta.url"), &as_saved_on_windows] {
        let host = Host::start(Node).await;
        load_with(&host, source, &[(FILE_NAME, "hello.ts")]).await.ok();
        assert_eq!(host.get("/").await.ok(), "Green");
        let frame = host.get("/line").await.ok();
        assert!(frame.contains("/hello.ts:10:"), "{frame}");
    }
}

#[tokio::test]
async fn a_package_of_typescript_runs_without_a_build() {
    const LIBRARY: &str = "export enum Word { Ok = 'ok' }";
    let entry = |specifier: &str, more: &str| {
        format!(
            "import {{ Word }} from '{specifier}'; {more}; export default (): object => ({{ status: 200, body: Word.Ok }})"
        )
    };
    let start = ("package.json", r#"{"scripts": {"start": "tsx src/api.ts"}}"#);
    let packages: [(&str, &[(&str, &str)]); 8] = [
        ("", &[("index.ts", &entry("./lib", "__dirname; require('express')")), ("lib.ts", LIBRARY)]),
        ("", &[("index.ts", &entry("./lib.js", "import 'express'")), ("lib.ts", LIBRARY), TYPE_MODULE]),
        ("", &[("index.ts", &entry("./lib", "await import.meta.url")), ("lib/index.ts", LIBRARY)]),
        ("a", &[("a.mts", &entry("./lib.mjs", "")), ("lib.mts", LIBRARY)]),
        ("a.ts", &[("a.ts", &entry("./lib.ts", "")), ("lib.ts", LIBRARY)]),
        ("a", &[("a.cts", &entry("./lib.cjs", "")), ("lib.cts", LIBRARY), TYPE_MODULE]),
        ("", &[start, ("src/api.ts", &entry("../lib", "")), ("lib.ts", LIBRARY)]),
        (
            "a",
            &[
                ("a.ts", &entry("esm", "")),
                ("node_modules/esm/package.json", r#"{"main": "a.mjs"}"#),
                ("node_modules/esm/a.mjs", "export const Word = await { Ok: 'ok' }"),
            ],
        ),
    ];
    for (entry_point, files) in packages {
        let host = Host::start(Node).await;
        let loaded = host.load_folder(files, entry_point, "").await;
        assert_eq!(loaded.status, 202, "{files:?}: {}", loaded.text);
        assert_eq!(host.get("/").await.ok(), "ok", "{files:?}");
    }
}

#[tokio::test]
async fn other_functions_load_neither_the_transpiler_nor_the_fetch_adapter() {
    let source = "module.exports = () => ({ status: 200, body: Object.keys(require.cache).join() })";
    let loaded = Host::running(Node, source).await.get("/").await.ok();
    assert!(
        loaded.contains("express") && !loaded.contains("sucrase") && !loaded.contains("hono"),
        "{loaded}"
    );
}

#[tokio::test]
async fn errors_name_the_users_file() {
    let host = Host::start(Node).await;
    for (name, source, expected) in [
        ("boom.js", "\nlet let = ;", "boom.js:2"),
        ("boom.mjs", "export default 1;\nnull.x", "boom.mjs:2"),
        ("my%20caf%C3%A9.js", "\n\nrequire('absent')", "my café.js:3"),
        ("..%2F100%.js", "\nnull.x", "(100%.js:2"),
        ("boom.ts", "type A = 1;\nlet a: = 1;", "boom.ts:2\nlet a: = 1;\n\nSyntaxError"),
        ("boom.js", "exports.a = 1", "boom.js has no function"),
    ] {
        let text = load_with(&host, source, &[(FILE_NAME, name)]).await.failure(&[expected]);
        assert!(!text.contains("sucrase"), "{text}");
    }
    load_with(&host, "module.exports = () => {\nnull.x }", &[(FILE_NAME, "later.js")]).await.ok();
    host.get("/").await.failure(&[]);
    assert!(host.log().contains("later.js:2") && !host.log().contains("deployarchive"), "{}", host.log());

    for manifest in [("package.json", "{}"), TYPE_MODULE] {
        let host = Host::start(Node).await;
        for (library, expected) in [("type A = {\n};\n(null as any).x", "b.ts:3"), ("\nlet a: = 1", "b.ts:2")]
        {
            let files = [("index.ts", "import './b'"), ("b.ts", library), manifest];
            let text = host.load_folder(&files, "", "").await.failure(&[expected]);
            assert!(!text.contains("?package"), "{text}");
        }
    }
}

#[tokio::test]
async fn a_package_without_a_main_starts_with_its_start_script() {
    const SERVER: &str = "require('http').createServer((_, response) => response.end('ok')).listen(3000)";
    const HANDLER: &str = "module.exports = () => ({ status: 200, body: 'ok' })";
    const WRONG: &str = "module.exports = require('express')()";
    let manifest = |main: &str, start: &str| format!(r#"{{{main} "scripts": {{"start": "{start}"}}}}"#);
    let packages: [(String, &[(&str, &str)]); 6] = [
        (manifest("", "node ./bin/www"), &[("bin/www", SERVER), ("app.js", WRONG)]),
        (manifest("", "node a.js && A=b node -r c --no-warnings 'dist/b.js' --d"), &[("dist/b.js", SERVER)]),
        (manifest(r#""main": "index.js","#, "node server"), &[("server.js", SERVER), ("db.js", WRONG)]),
        (manifest("", "node server.js"), &[("server.js", SERVER), ("index.js", WRONG)]),
        (manifest("", "node dev.js"), &[("dev.js", WRONG), ("index.js", HANDLER)]),
        (manifest(r#""main": "index.js","#, ""), &[("only.js", HANDLER)]),
    ];
    for (manifest, files) in packages {
        let host = Host::start(Node).await;
        host.load_folder(&[files, &[("package.json", &manifest)]].concat(), "", "").await.ok();
        assert_eq!(host.get("/").await.ok(), "ok", "{manifest}");
    }
}

#[tokio::test]
async fn a_script_without_an_extension_starts_a_generated_application() {
    let application = "const app = require('express')(); module.exports = app.get('/', (_, response) => response.send(app.get('port')))";
    let files = [
        ("package.json", r#"{"scripts": {"start": "node ./bin/www"}}"#),
        ("app.js", application),
        ("bin/www", "#!/usr/bin/env node\nrequire('../app').set('port', '3000').listen(3000)"),
    ];
    for entry_point in ["", "bin/www", "./bin/www"] {
        let host = Host::start(Node).await;
        host.load_folder(&files, entry_point, "").await.ok();
        assert_eq!(host.get("/").await.ok(), "3000", "{entry_point}");
    }
}

#[tokio::test]
async fn typescript_that_needs_a_build_is_told_so() {
    const ADD_SCRIPT: &str = "Add a \"build\" script";
    const DECORATED: &str = "const a = (_: unknown) => {};\n@a export class B {}";
    let config = ("tsconfig.json", r#"{"compilerOptions": {/* aliases */ "paths": {"@lib/*": ["lib/*"]}}}"#);
    let commonjs = ("package.json", "{}");
    let with_script = ("package.json", r#"{"scripts": {"build": "nest build"}}"#);
    for (manifest, source, expected) in [
        (commonjs, DECORATED, ["main.ts:2", "decorators need", ADD_SCRIPT]),
        (TYPE_MODULE, DECORATED, ["main.ts:2", "decorators need", ADD_SCRIPT]),
        (with_script, DECORATED, ["decorators need", "has a \"build\" script", "as the entry point"]),
        (commonjs, "import '@lib/a/b'", ["@lib/a", "\"paths\"", ADD_SCRIPT]),
        (TYPE_MODULE, "import '@lib/a/b'", ["@lib/a", "\"paths\"", ADD_SCRIPT]),
        (TYPE_MODULE, "import '@/a'", ["@/a", "\"paths\"", ADD_SCRIPT]),
        (TYPE_MODULE, "import a from './a.json'; a.b", ["src/a.json\"", "a JSON import", ADD_SCRIPT]),
    ] {
        let host = Host::start(Node).await;
        let files = [manifest, config, ("src/main.ts", source), ("src/a.json", "{}")];
        host.load_folder(&files, "src/main", "").await.failure(&expected);
        assert!(!host.log().contains("?package"), "{}", host.log());
    }

    for source in ["import '@library/absent'", "let a: = 1", "import { a } from './b'; a()"] {
        let host = Host::start(Node).await;
        let files = [TYPE_MODULE, config, ("main.ts", source), ("b.ts", "export {}")];
        let text = host.load_folder(&files, "main", "").await.failure(&["main.ts"]);
        assert!(!text.contains("build") && !text.contains("?package"), "{text}");
    }
}

#[tokio::test]
async fn a_missing_main_is_called_missing() {
    let host = Host::start(Node).await;
    let manifest = ("package.json", r#"{"main": "dist/index.js", "scripts": {"build": "tsc"}}"#);
    let expected =
        ["package.json's \"main\" names dist/index.js, which is missing", "\"build\" script", "--src"];
    host.load_folder(&[manifest, ("src/index.ts", "")], "", "").await.failure(&expected);
    host.load_folder(&[manifest, ("jest.config.js", "module.exports = {}")], "", "").await.failure(&expected);

    let manifest = ("package.json", r#"{"scripts": {"start": "node dist/a.js"}}"#);
    let expected = ["\"start\" script names dist/a.js, which is missing", "no \"build\" script"];
    host.load_folder(&[manifest], "", "").await.failure(&expected);
}

#[tokio::test]
async fn a_handler_keeps_the_working_folder_that_it_chooses() {
    for (preamble, expected) in [("process.chdir(__dirname);", "true"), ("", "false")] {
        let host = Host::start(Node).await;
        let handler =
            "module.exports = () => ({ status: 200, body: `${require('fs').existsSync('data.txt')}` });";
        host.load_folder(&[("index.js", &format!("{preamble}{handler}")), ("data.txt", "")], "", "")
            .await
            .ok();
        assert_eq!(host.get("/").await.ok(), expected);
    }
}
