//! The tests that docs/design/security.md names.

use std::{fs, path::Path};

/// The text of all Rust files under a folder.
fn rust_source(folder: &Path) -> String {
    let mut source = String::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_string_lossy();
        if path.is_dir() && !name.starts_with('.') && !["target", "node_modules"].contains(&&*name) {
            source += &rust_source(&path);
        } else if name.ends_with(".rs") {
            source += &fs::read_to_string(&path).unwrap();
        }
    }
    source
}

#[test]
fn each_test_that_the_threat_model_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let page = fs::read_to_string(root.join("docs/design/security.md")).unwrap();
    let names: Vec<_> =
        page.lines().filter_map(|row| Some(row.strip_suffix("` |")?.rsplit_once("| `")?.1)).collect();
    assert!(names.len() > 30, "{names:?}");

    let source = rust_source(&root);
    let missing: Vec<_> = names.iter().filter(|name| !source.contains(&format!("fn {name}()"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
