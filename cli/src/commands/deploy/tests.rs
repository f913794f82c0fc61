use std::fs;

use clap::Parser;
use fissile_resources::Function;
use serde_json::json;
use tempfile::TempDir;

use super::{
    flags::ProjectFlags,
    plan::{EnvironmentName, Plan},
    report, route,
};
use crate::project::ProjectFiles;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    flags: ProjectFlags,
}

/// A project, and the function that its deploys have made.
struct Project {
    folder: TempDir,
    function: Option<Function>,
}

impl Project {
    fn with(name: &str, content: &str) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap(), function: None };
        project.save(name, content);
        project
    }

    fn save(&self, name: &str, content: &str) {
        fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// Returns the report, or else the error.
    fn deploy(&mut self, arguments: &[&str]) -> String {
        let Command { flags } = Command::parse_from(["deploy"].iter().chain(arguments));
        let files = ProjectFiles::scan(self.folder.path()).unwrap();
        let plan = match Plan::new(&flags, &files, self.function.as_ref(), false) {
            Ok(plan) => plan,
            Err(error) => return format!("{error:#}"),
        };
        let function = self.function.get_or_insert_with(|| Plan::new_function(None, "shop"));
        plan.edit_function(function, &EnvironmentName { name: "apps".into(), is_assumed: true }, "shop")
            .unwrap();
        let mut route = route::new(None, "shop", &flags);
        route::edit(&mut route, &flags);
        report::assumptions(&plan, function, Some(&route)).join("\n")
    }

    fn function(&self) -> &Function {
        self.function.as_ref().unwrap()
    }
}

#[track_caller]
fn assert_has(report: &str, part: &str) {
    assert!(report.contains(part), "{report}");
}

#[test]
fn the_start_commands_variables_follow_it_unless_the_user_sets_them() {
    let mut project = Project::with("app.py", "app = Flask(__name__)\n");
    project.save("Procfile", "web: A=1 B=1 C=1 gunicorn app:app");
    let report = project.deploy(&["-e", "A=mine"]);
    assert_has(&report, "gets B, C from the start command");
    assert_has(&report, "keeps its own A");

    project.save("Procfile", "web: A=2 B=2 gunicorn app:app");
    project.deploy(&[]);
    let expected = [json!({"name": "A", "value": "mine"}), json!({"name": "B", "value": "2"})];
    assert_eq!(project.function().spec.env, expected);
}

#[test]
fn one_instance_is_assumed_for_socket_io_unless_the_user_says_otherwise() {
    const SOCKET_IO: &str = r#"{"dependencies": {"socket.io": "4"}}"#;

    let mut project = Project::with("server.js", "server.listen(3000);\n");
    for (manifest, arguments, expected) in [
        (SOCKET_IO, &[][..], 1),
        ("{}", &[], 500),
        (SOCKET_IO, &[], 1),
        (SOCKET_IO, &["--concurrency", "3"], 3),
        (SOCKET_IO, &[], 3),
    ] {
        project.save("package.json", manifest);
        project.deploy(arguments);
        assert_eq!(project.function().spec.concurrency, expected, "{manifest} {arguments:?}");
    }
}

#[test]
fn djangos_static_files_are_noted_with_the_prefix_that_they_miss() {
    let mut project = Project::with("wsgi.py", "application = get_wsgi_application()\n");
    project.save("settings.py", "STATIC_URL = 'static/'\n");
    assert_has(&project.deploy(&[]), "miss the prefix /shop; give --prefix / or --host");

    let report = project.deploy(&["--host", "shop.test"]);
    assert_has(&report, "collectstatic is not run");
    assert!(!report.contains("prefix"), "{report}");
}

#[test]
fn a_remembered_flag_is_named_with_the_way_to_take_it_back() {
    const REMINDER: &str = "is remembered from an earlier deploy, and --entrypoint '' takes it back";

    let mut project = Project::with("app.py", "app = Flask(__name__)\n");
    assert!(!project.deploy(&["--entrypoint", "wrong:app"]).contains(REMINDER));
    assert_has(&project.deploy(&[]), REMINDER);
    assert!(!project.deploy(&["--entrypoint", ""]).contains(REMINDER));
    assert_eq!(project.function().spec.package.function_name, "app:app");

    project.deploy(&["--entrypoint", "app.py"]);
    project.save("app.py", "");
    assert_has(&project.deploy(&[]), REMINDER);
}
