//! The `web:` line of a Procfile.

use anyhow::Result;

use super::{recipe::Language, sources::Sources};

/// Their argument `module:attribute` is the application.
const WSGI_SERVERS: [&str; 2] = ["gunicorn", "waitress-serve"];
const ASGI_SERVERS: [&str; 3] = ["uvicorn", "hypercorn", "daphne"];
const PYTHON_PROGRAMS: [&str; 6] = ["python", "python3", "flask", "fastapi", "uv", "poetry"];
const NODE_PROGRAMS: [&str; 7] = ["node", "npm", "npx", "yarn", "pnpm", "tsx", "ts-node"];

pub(super) struct WebProcess {
    pub(super) command: String,
    words: Vec<String>,
}

impl WebProcess {
    pub(super) fn read(sources: &Sources) -> Result<Option<Self>> {
        let text = sources.manifest("Procfile")?.unwrap_or_default();
        let mut processes = text.lines().filter_map(|line| line.split_once(':'));
        let web = processes.find(|(name, command)| name.trim() == "web" && !command.trim().is_empty());
        Ok(web.map(|(_, command)| Self::new(command.trim())))
    }

    pub(super) fn new(command: &str) -> Self {
        Self { command: command.to_owned(), words: shlex::split(command).unwrap_or_default() }
    }

    /// The language of the interpreter that it runs, if that is one of ours.
    pub(super) fn language(&self) -> Option<Language> {
        self.words.iter().find_map(|word| {
            let program = program_name(word);
            if PYTHON_PROGRAMS.contains(&program) || is_python_server(program) {
                return Some(Language::Python);
            }
            NODE_PROGRAMS.contains(&program).then_some(Language::Node)
        })
    }

    /// Whether it runs something else before or beside its server.
    pub(super) fn has_several_commands(&self) -> bool {
        self.command.contains(['&', ';'])
    }

    pub(super) fn is_asgi(&self) -> bool {
        // A gunicorn worker class has the name in it too.
        ASGI_SERVERS.iter().any(|server| self.command.contains(server))
    }

    /// The entry point that it gives to gunicorn, uvicorn or the like. `find_module` gives the name by which
    /// the runtime knows a module, if the project has it.
    pub(super) fn python_target(&self, find_module: impl Fn(&str) -> Option<String>) -> Option<String> {
        let server = self.words.iter().position(|word| is_python_server(program_name(word)))?;
        let arguments = &self.words[server + 1..];
        let is_factory = arguments.iter().any(|word| word == "--factory" || word == "--call");

        let with_attribute = arguments.iter().filter_map(|word| word.split_once(':'));
        // gunicorn takes a module alone too.
        let without_attribute = arguments.iter().map(|word| (word.as_str(), "application"));
        with_attribute.chain(without_attribute).find_map(|(module, attribute)| {
            let is_name = attribute.starts_with(|first: char| first.is_alphabetic() || first == '_');
            let module = find_module(module).filter(|_| is_name)?;
            Some(format!("{module}:{attribute}{}", if is_factory { "()" } else { "" }))
        })
    }
}

fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn is_python_server(program: &str) -> bool {
    WSGI_SERVERS.contains(&program) || ASGI_SERVERS.contains(&program)
}
