//! A shell command that starts a project, as a Procfile or a script of package.json has it.

use std::collections::BTreeMap;

use fissile_resources::pooled_variable_fault;

use super::recipe::Language;

pub(super) const WSGI_SERVERS: [&str; 2] = ["gunicorn", "waitress-serve"];
pub(super) const ASGI_SERVERS: [&str; 3] = ["uvicorn", "hypercorn", "daphne"];
const PYTHON_PROGRAMS: [&str; 6] = ["python", "python3", "flask", "fastapi", "uv", "poetry"];
const NODE_PROGRAMS: [&str; 9] = ["node", "npm", "npx", "yarn", "pnpm", "tsx", "ts-node", "nodemon", "nest"];
/// These only set the variables that follow them, and run the rest.
const WRAPPERS: [&str; 3] = ["exec", "env", "cross-env"];

pub(super) struct CommandLine {
    pub(super) text: String,
    /// Those that are set before the program of its last command.
    pub(super) variables: BTreeMap<String, String>,
    /// The program and the arguments of its last command. Earlier ones prepare for that, as migrations do.
    pub(super) words: Vec<String>,
    /// The words before its last command.
    pub(super) preparation: Vec<String>,
}

impl CommandLine {
    pub(super) fn new(text: &str) -> Self {
        let mut preparation = shlex::split(text).unwrap_or_default();
        let last_separator = preparation.iter().rposition(|word| word == "&&" || word.ends_with(';'));
        let last_command = preparation.split_off(last_separator.map_or(0, |position| position + 1));

        let mut variables = BTreeMap::new();
        let mut words = Vec::new();
        for word in last_command {
            match assignment(&word).filter(|_| words.is_empty()) {
                Some((name, value)) => {
                    variables.insert(name.to_owned(), value.to_owned());
                }
                None if words.is_empty() && WRAPPERS.contains(&word.as_str()) => {}
                None => words.push(word),
            }
        }
        Self { text: text.to_owned(), variables, words, preparation }
    }

    /// The language of the interpreter that it runs, if that is one of ours.
    pub(super) fn language(&self) -> Option<Language> {
        self.words.iter().chain(&self.preparation).find_map(|word| {
            let program = program_name(word);
            if PYTHON_PROGRAMS.contains(&program) || is_python_server(program) {
                return Some(Language::Python);
            }
            NODE_PROGRAMS.contains(&program).then_some(Language::Node)
        })
    }

    /// Whether it runs something else before or beside its server.
    pub(super) fn has_several_commands(&self) -> bool {
        let is_separator = |word: &String| assignment(word).is_none() && word.contains(['&', ';', '|']);
        !self.preparation.is_empty() || self.words.iter().any(is_separator)
    }
}

/// The name and the value of `NAME=value`.
pub(super) fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    word.split_once('=').filter(|(name, _)| is_name(name))
}

/// Whether a function can be given this variable, with the effect that it has in a shell.
pub(super) fn suits_function(name: &str, value: &str) -> bool {
    !value.contains(['$', '`']) && pooled_variable_fault(name).is_none()
}

pub(super) fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub(super) fn is_python_server(program: &str) -> bool {
    WSGI_SERVERS.contains(&program) || ASGI_SERVERS.contains(&program)
}

/// A path in the form that the project's files are named in. The project's own folder is empty.
pub(super) fn project_path(path: &str) -> String {
    path.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}
