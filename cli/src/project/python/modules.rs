//! Reads a Python project's modules, and works out which folder each is imported from.

use std::sync::LazyLock;

use regex::Regex;

use super::dependencies::MANIFESTS;
use crate::project::sources::{Sources, pattern};

static LONG_STRING_OR_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?s:""".*?"""|'''.*?''')|^[ \t]*#.*"#));
/// The first part of the name, which is a dot for a relative import.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ \t]*(?:from|import) +(\.|[A-Za-z0-9_]+)"));

pub(super) struct Module {
    pub(super) file: String,
    /// From the top of the project, or from its `src`.
    pub(super) name: String,
    /// What comes before the colon of an application's entry point: the name, or `FOLDER//name`.
    pub(super) target: String,
    /// Without long strings and lines of comment.
    pub(super) code: String,
}

pub(super) fn read_all(sources: &Sources) -> Vec<Module> {
    sources.searchable(&["py"]).into_iter().filter_map(|file| Module::read(sources, file)).collect()
}

impl Module {
    /// `None` if no import leads to the file.
    pub(super) fn read(sources: &Sources, file: &str) -> Option<Self> {
        // Of `app.py` and `app/`, Python imports the package.
        if sources.has(&format!("{}/__init__.py", file.strip_suffix(".py")?)) {
            return None;
        }
        // The modules of a `src` layout import each other without that folder's name.
        let is_src_layout = !sources.has("src/__init__.py");
        let path = file.strip_prefix("src/").filter(|_| is_src_layout).unwrap_or(file);
        let name = match dotted_name(path) {
            // The runtime ignores the module's name for a single file.
            name if sources.is_single_file && !name.as_deref().is_some_and(is_identifiers) => {
                "main".to_owned()
            }
            name => name?,
        };

        let code = LONG_STRING_OR_COMMENT.replace_all(&sources.text(file), "").into_owned();
        let mut module = Self { file: file.to_owned(), target: name.clone(), name, code };
        if let Some(folder) = module.import_folder(sources) {
            module.target = format!("{folder}//{}", dotted_name(&file[folder.len() + 1..])?);
        }
        Some(module)
    }

    /// The first part of each name that it imports.
    pub(super) fn imports(&self) -> impl Iterator<Item = &str> {
        IMPORT.captures_iter(&self.code).filter_map(|found| found.get(1)).map(|name| name.as_str())
    }

    /// Whether an `import` statement could name it. The runtime imports others too.
    pub(super) fn has_usual_name(&self) -> bool {
        is_identifiers(&self.name)
    }

    /// The subfolder that it is meant to be started in, if there are signs of one.
    fn import_folder(&self, sources: &Sources) -> Option<String> {
        let file = &self.file;
        // The innermost is first.
        let folders = || file.rmatch_indices('/').map(|(position, _)| &file[..position]);
        let holds = |folder: &str, name: &str| sources.has(&format!("{folder}/{name}"));
        if let Some(folder) = folders().find(|folder| holds(folder, "manage.py")) {
            return Some(folder.to_owned());
        }

        let folder =
            folders().find(|folder| !holds(folder, "__init__.py")).filter(|folder| *folder != "src")?;
        // A folder with no `__init__.py` can be imported as a package too.
        let top_package = self.name.split('.').next();
        let is_in_folder = folders().next() == Some(folder);
        let is_imported_from_top =
            self.imports().any(|name| Some(name) == top_package || (name == "." && is_in_folder));
        if is_imported_from_top || sources.has("manage.py") {
            return None;
        }

        let is_neighbour = |name: &str| {
            sources.has_folder(&format!("{folder}/{name}")) || holds(folder, &format!("{name}.py"))
        };
        let is_at_top = |name: &str| sources.has_folder(name) || sources.has(&format!("{name}.py"));
        let is_start_folder = self.imports().any(|name| is_neighbour(name) && !is_at_top(name))
            || MANIFESTS.iter().any(|manifest| holds(folder, manifest));
        is_start_folder.then(|| folder.to_owned())
    }
}

/// `None` if an entry point can't hold the name.
fn dotted_name(file: &str) -> Option<String> {
    let path = file.strip_suffix("/__init__.py").or(file.strip_suffix(".py"))?;
    (!path.contains(['.', ':', '('])).then(|| path.replace('/', "."))
}

fn is_identifiers(name: &str) -> bool {
    name.chars().all(|character| character.is_alphanumeric() || matches!(character, '_' | '.'))
}
