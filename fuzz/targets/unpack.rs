//! No zip writes outside its folder, or leaves a link that leads out of it.
//!
//! The unpacker's source is included, since its crate would bring a Kubernetes client along.

#![no_main]
#![allow(dead_code)]

#[path = "../../storage/src/limits.rs"]
mod limits;
#[path = "../../storage/src/links.rs"]
mod links;
#[path = "../../storage/src/unpack.rs"]
mod unpack;

use std::{fs, io, path::Path};

#[derive(Debug)]
enum Error {
    Invalid(String),
    Limit(String),
}

impl Error {
    fn at(_: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |cause| Self::Invalid(cause.to_string())
    }

    fn entry(_: &str, problem: impl Into<String>) -> Self {
        Self::Invalid(problem.into())
    }
}

fn check_links(folder: &Path, root: &Path) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if let Ok(real) = entry.path().canonicalize() {
            assert!(real.starts_with(root), "{:?} leads to {real:?}", entry.path());
        }
        if entry.file_type().unwrap().is_dir() {
            check_links(&entry.path(), root);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap().join("outer/root");
    fs::create_dir_all(&root).unwrap();
    if unpack::unzip(io::Cursor::new(bytes), &root).is_ok() {
        check_links(&root, &root);
    }
    assert!(root.ancestors().skip(1).take(2).all(|outside| fs::read_dir(outside).unwrap().count() == 1));
});
