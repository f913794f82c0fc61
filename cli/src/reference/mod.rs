//! Tests that the manual's reference of commands and flags says what the programs do.
//!
//! `page.rs` renders a clap command as a page, with the help of `markdown.rs`. To rewrite the pages
//! after a change to a flag, run `UPDATE_REFERENCE=1 cargo test -p fissile reference`.

mod markdown;
mod page;

use std::{fs, path::Path};

use clap::{Command, CommandFactory};

use crate::commands::Cli;

fn check_page(command: Command) {
    let file_name = format!("{}.md", command.get_name());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference");
    let path = folder.join(&file_name);
    let rendered = page::render(command);

    if std::env::var("UPDATE_REFERENCE").is_ok_and(|value| value == "1") {
        fs::create_dir_all(&folder).unwrap();
        fs::write(&path, &rendered).unwrap();
    }

    let checked_in = fs::read_to_string(&path).unwrap_or_default();
    assert!(
        checked_in == rendered,
        "docs/reference/{file_name} is out of date; run `UPDATE_REFERENCE=1 cargo test -p fissile reference`"
    );
}

#[test]
fn the_page_of_fissile_is_current() {
    check_page(Cli::command());
}

#[test]
fn the_page_of_the_router_is_current() {
    check_page(fissile_router::command_line());
}

#[test]
fn the_page_of_the_daemon_is_current() {
    check_page(fissile_control::command_line());
}
