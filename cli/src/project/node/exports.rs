//! Finds what one script offers: a server that it starts, or an application or handlers that it exports.

use std::sync::LazyLock;

use regex::Regex;

use crate::project::sources::{Sources, pattern};

pub(in crate::project) const EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "mts", "cts"];

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ \t]*(?://.*|/\*(?s:.*?)\*/)"));
/// The variable, and what makes its value.
static APPLICATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:export +)?(?:const|let|var) +([A-Za-z0-9_$]+)(?: *:[^=\n]+)? *= *(?:module\.exports *= *)?",
        r#"(express *\(|require\(["']express["']\)\(|new +[A-Za-z]*Hono|(?:create|make|build)App *\()"#
    ))
});
/// What follows is the rest of the line.
static DEFAULT_EXPORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^export +default|^export *=|module\.exports *=) *(.*)"));
static FETCH_EXPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:^export +default|^module\.exports *=) *(?:\{[^{}]*fetch *[(:,}]|new +Hono)")
});
/// The names in a list, or else one name.
static NAMED_EXPORTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:export|module\.exports *=) *\{([^}]*)\}|",
        r"^(?:export +(?:const|let|var|(?:async +)?function) +|(?:module\.)?exports\.)([A-Za-z0-9_$]+)"
    ))
});
static LISTENS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.listen *\(|(?:^|[ =])serve *\("));
static CLUSTER_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:require *\(|from) *["'](?:node:)?cluster["']"#));

pub(super) struct Script<'a> {
    pub(super) file: &'a str,
    /// Without lines of comment.
    code: String,
}

/// An application or a handler that a script offers.
pub(super) struct Export<'a> {
    pub(super) file: &'a str,
    /// `None` for the default export.
    pub(super) name: Option<String>,
    /// `None` for a handler.
    pub(super) application: Option<&'static str>,
}

impl<'a> Script<'a> {
    pub(super) fn read(sources: &Sources, file: &'a str) -> Self {
        Self { file, code: COMMENT.replace_all(&sources.text(file), "").into_owned() }
    }

    pub(super) fn listens(&self) -> bool {
        LISTENS.is_match(&self.code)
    }

    /// Whether some of it runs only when it is the main module.
    pub(super) fn is_guarded(&self) -> bool {
        self.code.contains("require.main") || self.code.contains("import.meta.main")
    }

    /// Whether it is guarded, and the runtime serves its export without making it the main module.
    pub(super) fn has_skipped_part(&self) -> bool {
        let is_plainly_application = self.listens() && exported_application(self).is_some();
        self.is_guarded() && self.has_default_export() && !is_plainly_application
    }

    /// Whether it exports one thing, and no list of names.
    fn has_default_export(&self) -> bool {
        DEFAULT_EXPORT.captures(&self.code).is_some_and(|found| !found[1].starts_with('{'))
    }

    pub(super) fn uses_cluster(&self) -> bool {
        CLUSTER_IMPORT.is_match(&self.code)
    }
}

pub(super) fn stem(file: &str) -> &str {
    file.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension)).map_or(file, |it| it.0)
}

pub(super) fn exported_application<'a>(script: &Script<'a>) -> Option<Export<'a>> {
    let export = |name, application| Export { file: script.file, name, application: Some(application) };
    let default = DEFAULT_EXPORT.captures(&script.code);
    let default = default.as_ref().map(|found| found[1].split([';', ' ']).next().unwrap_or_default());

    let mut named = None;
    for found in APPLICATION.captures_iter(&script.code) {
        let variable = &found[1];
        let application = match &found[2] {
            maker if maker.contains("express") => "an Express application",
            maker if maker.contains("Hono") => "a Hono application",
            _ => "a Node.js application",
        };
        if default == Some(variable) || found[0].contains("module.exports") {
            return Some(export(None, application));
        }
        if named_exports(script).iter().any(|name| name == variable) {
            named = Some(export(Some(variable.to_owned()), application));
        }
    }
    if FETCH_EXPORT.is_match(&script.code) {
        return Some(export(None, "a fetch application"));
    }
    named
}

pub(super) fn exported_handlers<'a>(script: &Script<'a>) -> Vec<Export<'a>> {
    let export = |name| Export { file: script.file, name, application: None };
    if script.has_default_export() {
        return vec![export(None)];
    }
    named_exports(script).into_iter().map(Some).map(export).collect()
}

fn named_exports(script: &Script) -> Vec<String> {
    let mut names = Vec::new();
    for found in NAMED_EXPORTS.captures_iter(&script.code) {
        let list = found.get(1).or(found.get(2)).map_or("", |list| list.as_str());
        let is_name = |item: &&str| !item.is_empty() && !item.contains([' ', '(', '\n']);
        let items = list.split(',').filter_map(|item| item.split(':').next());
        names.extend(items.map(str::trim).filter(is_name).map(str::to_owned));
    }
    names
}
