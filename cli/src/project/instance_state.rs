//! Finds state that an application keeps in its own instance, which other instances don't see.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    node,
    sources::{Sources, pattern},
};

/// The end of a quoted path or URL.
static DATABASE_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"["'`/:]([A-Za-z0-9_-]+\.(?:sqlite3?|db))["'`]"#));
static SESSION_STORE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[{,\s]store *[:,}]"));

/// What to tell the user, if there is any such state.
pub(super) fn note(sources: &Sources) -> Option<String> {
    let mut database = sources.names().find(|name| is_database(name)).map(str::to_owned);
    let mut has_memory_sessions = false;
    for file in sources.searchable(&[&node::EXTENSIONS[..], &["py", "go"]].concat()) {
        let code = sources.text(file);
        // Other things end in `.db` too, such as Python's modules.
        if database.is_none() && code.contains("sqlite") {
            database = DATABASE_NAME.captures(&code).map(|found| found[1].to_owned());
        }
        has_memory_sessions |= code.contains("express-session") && !SESSION_STORE.is_match(&code);
    }

    let mut things = Vec::from_iter(database.map(|name| format!("the SQLite database {name}")));
    if has_memory_sessions {
        things.push("express-session's sessions".to_owned());
    }
    (!things.is_empty()).then(|| {
        format!(
            "Each instance has its own copy of {}, which goes with the instance. Keep what must last in a \
             database server",
            things.join(" and of ")
        )
    })
}

fn is_database(name: &str) -> bool {
    [".sqlite", ".sqlite3", ".db"].iter().any(|ending| name.ends_with(ending)) && !name.ends_with("Thumbs.db")
}
