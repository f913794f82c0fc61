use std::fs;
use std::path::Path;

use fissile_environments::Runtime::{self, Go, Node, Python};

use super::{InstallPlan, plan};

fn plan_of(runtime: Runtime, files: &[(&str, &[u8])]) -> Option<InstallPlan> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    plan(runtime, &[], folder.path())
}

fn names(plan: &InstallPlan) -> Vec<&str> {
    plan.manifests.keys().map(String::as_str).collect()
}

#[test]
fn requirements_bring_the_files_that_they_include() {
    let requirements = b"# see docs/setup.md\r\n-r needs/base.txt # shared\r\n--extra-index-url https://a.test/x\r\n\
        a[b]==1.0 ; python_version < \"3.12\" \\\r\n    --hash=sha256:00\r\nc @ https://a.test/c.zip#sha256=0\r\n";
    let files: [(&str, &[u8]); 5] = [
        ("app/requirements.txt", requirements),
        ("app/needs/base.txt", b"--constraint=./pins.txt"),
        ("app/needs/pins.txt", b"d==2"),
        ("app/pyproject.toml", b""),
        ("app/main.py", b""),
    ];
    let plan = plan_of(Python, &files).unwrap();
    assert_eq!(names(&plan), ["needs/base.txt", "needs/pins.txt", "requirements.txt"]);
    assert_eq!(plan.folder, Path::new("app"));
    assert!(!plan.needs_build);
}

#[test]
fn requirements_that_may_name_the_sources_files_have_no_plan() {
    let lines = [
        ".",
        ".[web]",
        "-e .",
        "-elibrary",
        "./library",
        "library/",
        "a.whl",
        "a @ file:library",
        "--find-links=library",
        "${LIBRARY}",
        "-r ../outside.txt",
        "-r /etc/hostname",
        "-r missing.txt",
        "-r requirements.txt",
    ];
    for line in lines {
        let utf16: Vec<_> = format!("\u{feff}{line}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [line.as_bytes(), &utf16] {
            let files = [("requirements.txt", saved), ("library/setup.py", b""), ("a.whl", b"")];
            assert_eq!(plan_of(Python, &files), None, "{line}");
        }
    }
}

#[test]
fn a_pyproject_brings_its_lock_file() {
    let plan = plan_of(Python, &[("pyproject.toml", b""), ("uv.lock", b""), ("main.py", b"")]).unwrap();
    assert_eq!(names(&plan), ["pyproject.toml", "uv.lock"]);
    assert_eq!(plan_of(Python, &[("main.py", b"")]), None);
}

#[test]
fn a_packages_scripts_are_left_to_the_build() {
    let with_scripts = |scripts: &str| {
        let package = format!("\u{feff}{{\"dependencies\": {{\"a\": \"~1.0\"}}, \"scripts\": {scripts}}}");
        let files =
            [("package.json", package.as_bytes()), ("yarn.lock", b""), ("db/a.prisma", b""), ("a.js", b"")];
        plan_of(Node, &files).unwrap()
    };
    let plain = with_scripts(r#"{"test": "jest"}"#);
    let built = with_scripts(r#"{"postinstall": "patch-package"}"#);
    assert_eq!(names(&plain), ["db/a.prisma", "package.json", "yarn.lock"]);
    assert_eq!(plain.manifests, built.manifests);
    assert!(!plain.needs_build && built.needs_build);
}

#[test]
fn a_package_with_local_or_no_dependencies_has_no_plan() {
    for package in [
        r#"{"dependencies": {"a": "file:a"}}"#,
        r#"{"devDependencies": {"a": "../a"}}"#,
        r#"{"overrides": {"a": {"b": "vendor/b.tgz"}}}"#,
        r#"{"dependencies": {}, "workspaces": ["a"]}"#,
        r#"{"main": "a.js"}"#,
        "{{{",
    ] {
        assert_eq!(plan_of(Node, &[("package.json", package.as_bytes())]), None, "{package}");
    }

    let package: (_, &[u8]) = ("package.json", br#"{"dependencies": {"a": "1"}}"#);
    assert_eq!(plan_of(Node, &[package, ("db/a.prisma", b"generator c { output = \"./client\" }")]), None);
    assert_eq!(plan_of(Node, &[package, ("node_modules/a/index.js", b"")]), None);
    assert_eq!(plan_of(Node, &[package, (".npmrc", b"cafile = ./ca.pem\n"), ("ca.pem", b"")]), None);
}

#[test]
fn a_go_module_has_a_plan_unless_it_has_modules_among_its_files() {
    let with = |module: &str| plan_of(Go, &[("go.mod", module.as_bytes()), ("go.sum", b"")]);
    assert_eq!(names(&with("replace a.test/a => b.test/a v1.0.0").unwrap()), ["go.mod", "go.sum"]);
    assert_eq!(with("replace (\r\n\ta.test/a => ./a\r\n)"), None);
    assert_eq!(plan_of(Go, &[("go.mod", b""), ("go.sum", b""), ("vendor/modules.txt", b"")]), None);
}
