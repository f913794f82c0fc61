//! Which module and name a Python entry point leads to, and what is said when it leads nowhere.

use fissile_environments::Runtime::Python;

use crate::support::{Host, Reply};

/// Its application answers with `TEXT`, and its factory's with the arguments.
const APPLICATION: &str = "
def answering(text):
    def app(environ, start_response):
        start_response('200 OK', [])
        return [text.encode()]
    return app
def create_app(*positional, **named): return answering(f'{positional} {named}')
def view(request, first, second): pass
app = answering(globals().get('TEXT', 'served'))
";

/// A distribution as pip leaves it beside the code.
const INSTALLED: [(&str, &str); 6] = [
    ("dep-1.dist-info/METADATA", "Name: dep\nVersion: 1\n"),
    ("dep-1.dist-info/RECORD", "folder/__init__.py,,\nfile.py,,\nother.py,,\n../../bin/tool.py,,\n"),
    ("folder/__init__.py", "WHOSE = 'installed'"),
    ("file.py", "WHOSE = 'installed'"),
    ("other.py", "WHOSE = 'installed'"),
    ("bin/tool.py", ""),
];

async fn load(files: &[(&str, &str)], entry_point: &str) -> (Host, Reply) {
    let host = Host::start(Python).await;
    let reply = host.load_folder(&[files, &INSTALLED].concat(), entry_point, "").await;
    (host, reply)
}

async fn served(files: &[(&str, &str)], entry_point: &str) -> String {
    let (host, reply) = load(files, entry_point).await;
    reply.ok();
    host.get("/").await.ok()
}

async fn refusal(files: &[(&str, &str)], entry_point: &str) -> String {
    load(files, entry_point).await.1.failure(&[])
}

#[tokio::test]
async fn the_projects_own_module_wins_over_an_installed_one() {
    let main = format!(
        "import file, folder, other\nTEXT = f'{{folder.WHOSE}} {{file.WHOSE}} {{other.WHOSE}}'{APPLICATION}"
    );
    let own = "WHOSE = 'own'";
    // As in plain Python, a folder with no `__init__.py` hides nothing.
    let files = [("main.py", &*main), ("folder.py", own), ("file/__init__.py", own), ("other/data.txt", "")];
    assert_eq!(served(&files, "").await, "own own installed");
    assert_eq!(served(&files[..1], "").await, "installed installed installed");
    assert_eq!(served(&[("folder.py", APPLICATION)], "folder:app").await, "served");

    let handler = "def main():\n    import folder\n    return folder.WHOSE";
    assert_eq!(served(&[("main.py", handler), ("folder.py", own)], "").await, "own");
}

#[tokio::test]
async fn a_folder_before_the_module_is_the_first_import_root_and_the_working_folder() {
    let main = format!(
        "import file, util\nTEXT = f'{{util.WHERE}} {{file.WHOSE}} {{open(\"word\").read()}}'{APPLICATION}def handle(): return TEXT"
    );
    let files = [
        ("web/web/wsgi.py", &*main),
        ("web/util.py", "WHERE = 'inside'"),
        ("web/word", "here"),
        ("util.py", "WHERE = 'top'"),
    ];
    for entry_point in ["web//web.wsgi:app", "./web//web/wsgi.py", "web//web.wsgi.handle"] {
        assert_eq!(served(&files, entry_point).await, "inside installed here", "{entry_point}");
    }
    assert_eq!(served(&[("a/b (1)/app.py", APPLICATION)], "a/b (1)//").await, "served");

    assert_eq!(refusal(&files, "wbe//app:app").await, "the package has no folder 'wbe'");
    assert!(refusal(&files, "web/../..//app:app").await.ends_with("is not inside the package"));
    let missing = "the package has no module 'app' in web; that folder holds: util.py, web/wsgi.py";
    assert_eq!(refusal(&files, "web//app:app").await, missing);
}

#[tokio::test]
async fn a_factory_takes_literal_arguments() {
    let files = [("app.py", APPLICATION), ("web/app.py", APPLICATION)];
    assert_eq!(served(&files, "app:create_app('prod')").await, "('prod',) {}");
    for folder in ["", "web//"] {
        let entry_point = format!("{folder}app:create_app([1.5], url='sqlite:///a.db')");
        assert_eq!(served(&files, &entry_point).await, "([1.5],) {'url': 'sqlite:///a.db'}");
    }
    for call in ["(prod)", "('a'", "(open('a'))", "(**{})", "(a=1, a=2)", "()()", "().app"] {
        let refusal = refusal(&files, &format!("app:create_app{call}")).await;
        assert!(refusal.contains("must be literal values"), "{call}: {refusal}");
    }
}

#[tokio::test]
async fn the_name_of_a_file_is_its_module_unless_that_has_a_function_py() {
    assert_eq!(served(&[("app/main.py", APPLICATION)], "app/main.py").await, "served");
    let handlers = "def main(): return 'main'\ndef py(): return 'py'";
    assert_eq!(served(&[("app/main.py", handlers)], "app/main.py").await, "py");
    assert!(refusal(&[("app/main.py", "")], "app/mian.py").await.contains("no module 'app.mian'"));
}

#[tokio::test]
async fn a_mistake_is_answered_with_what_the_project_has() {
    let flask = format!("from flask import Flask, current_app, request\nsite = Flask('site'){APPLICATION}");
    let files = [("app/main.py", &*flask)];
    let no_name = "the module has no application 'ap'; its applications are: site, app";
    assert_eq!(refusal(&files, "app.main:ap").await, no_name);
    assert!(refusal(&files, "app.main:create()").await.contains("create_app"));
    let no_module = "the package has no module 'app.mian'; it holds: app/main.py";
    assert_eq!(refusal(&files, "app.mian:app").await, no_module);

    let both = [("app.py", APPLICATION), ("app/__init__.py", "def create_app(): pass")];
    assert!(refusal(&both, "app:app").await.contains("Python imported app/__init__.py and not app.py"));
}

#[tokio::test]
async fn a_handler_whose_decorator_supplies_three_arguments_is_no_application() {
    let main = "
import functools
def supply(view):
    @functools.wraps(view)
    def wrapper(*args): return view(*args, 'a', 'b', 'c')
    return wrapper
@supply
def main(name, age, email): return name + age + email";
    assert_eq!(served(&[("main.py", main)], "").await, "abc");
}
