//! Finding and removing a wrapping folder.

use std::os::unix::fs::symlink;

use fissile_storage::remove_wrapper;
use tempfile::tempdir;

use crate::{files, write};

/// Whether a package of these files loses its first folder.
fn is_unwrapped(names: &[&str], entry_point: &str) -> bool {
    let root = tempdir().unwrap();
    let package = root.path().join("package");
    for name in names {
        write(&package, name, "");
    }
    remove_wrapper(&package, entry_point).unwrap();
    assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 1);
    let left = files(&package);
    if left == names {
        return false;
    }
    assert_eq!(left, names.iter().map(|name| name.split_once('/').unwrap().1).collect::<Vec<_>>());
    true
}

#[test]
fn the_folder_goes_if_the_entry_point_is_found_only_inside_it() {
    for (names, entry_point) in [
        (&["repo-main/README.md", "repo-main/app.py"][..], "app.main"),
        (&["my app/main.py"], ""),
        (&["my app/main.py"], "handle"),
        (&["hello/hello.py"], "hello.main"),
        (&["app/app/views.py"], "app.views.index"),
        (&["v1.2/lib/hello.mjs"], "lib/hello.handle"),
        (&["w/hello/index.js"], "hello"),
        (&["w/run.sh"], "./run.sh"),
        (&["w/plugin.so"], "Handler"),
        (&["w/read.php"], "read.php::execute"),
        (&["w/app/main.py"], "app.main:app"),
        (&["w/site1/site1/wsgi.py"], "site1//site1.wsgi:application"),
        (&["web/web/app.py"], "web//app:create_app('sqlite:///a.db')"),
    ] {
        assert!(is_unwrapped(names, entry_point), "{names:?} {entry_point:?}");
    }
}

#[test]
fn otherwise_it_stays() {
    for (names, entry_point) in [
        (&["app/main.py"][..], "app.main.handle"),
        (&["app/main.py"], "app/main.handle"),
        (&["app/__init__.py", "app/app.py"], "app.main"),
        (&["hello/hello.js", "hello/index.js"], "hello"),
        (&["main/__init__.py"], ""),
        (&["bin/run"], "bin/run"),
        (&["site1/site1/wsgi.py"], "site1//site1.wsgi:application"),
        (&["web/app.py"], "web//app:app"),
        (&["web/app.py"], "web//"),
        (&["io/fission/Hello.class"], "io.fission.Hello"),
        (&["w/app.py"], "absent.main"),
        (&["README.md", "w/app.py"], "app.main"),
    ] {
        assert!(!is_unwrapped(names, entry_point), "{names:?} {entry_point:?}");
    }
}

#[test]
fn a_link_that_would_lead_out_afterwards_is_refused() {
    let root = tempdir().unwrap();
    let package = root.path().join("package");
    write(&package, "w/main.py", "");
    symlink("..", package.join("w/up")).unwrap();
    let refusal = remove_wrapper(&package, "").unwrap_err().to_string();
    assert!(refusal.contains("\"up\" is a link to \"..\", which is outside"), "{refusal}");
}
