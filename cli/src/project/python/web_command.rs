//! Reads a Procfile's command for gunicorn, uvicorn or the like, in whose place the runtime serves.

use std::collections::BTreeMap;

use crate::project::{
    command_line::{
        ASGI_SERVERS, CommandLine, assignment, is_python_server, program_name, project_path, suits_function,
    },
    sources::Sources,
};

/// These say where the server listens, which is for the platform to say.
const ADDRESS_OPTIONS: [&str; 6] = ["-b", "--bind", "--host", "-p", "--port", "--listen"];
const IMPORT_OPTIONS: [&str; 2] = ["--app-dir", "--pythonpath"];
const VARIABLE_OPTIONS: [&str; 2] = ["-e", "--env"];
const FACTORY_OPTIONS: [&str; 2] = ["--factory", "--call"];
/// gunicorn reads this file unasked.
const GUNICORN_SETTINGS: &str = "gunicorn.conf.py";

#[derive(Default)]
pub(super) struct WebCommand {
    /// The entry point that it gives to its server. `None` if it has no such server.
    pub(super) target: Option<String>,
    pub(super) is_asgi: bool,
    pub(super) variables: BTreeMap<String, String>,
    /// What the runtime does differently.
    pub(super) notes: Vec<String>,
}

/// What the command asks of its server.
#[derive(Default)]
struct Options {
    variables: BTreeMap<String, String>,
    /// Empty for the top of the project.
    working_folder: String,
    /// As the command has them.
    import_folders: Vec<String>,
    is_factory: bool,
    /// The target is among these.
    other_words: Vec<String>,
}

/// An application that the command names.
struct Target {
    /// Its place in [`Options::other_words`].
    position: usize,
    /// Where its module is imported from.
    folder: String,
    /// `module:attribute`.
    name: String,
}

impl WebCommand {
    pub(super) fn read(sources: &Sources, command: &CommandLine) -> Self {
        let server = command.words.iter().position(|word| is_python_server(program_name(word)));
        let arguments = server.map_or(&[][..], |server| &command.words[server + 1..]);
        let mut options = Options::parse(command, arguments);
        let target = options.find_target(sources);

        let mut web = Self::default();
        let mut unapplied = Vec::new();
        for (name, value) in &options.variables {
            if suits_function(name, value) {
                web.variables.insert(name.clone(), value.clone());
            } else {
                unapplied.push(name.clone());
            }
        }
        let not_run = format!("The Procfile's `{}` is not run; --command would run it", command.text);
        let Some(Target { position, folder, name }) = target else {
            web.notes.push(not_run);
            return web;
        };

        // A gunicorn worker class has the name in it too.
        web.is_asgi = ASGI_SERVERS.iter().any(|server| command.text.contains(server));
        // The runtime looks in `src` by itself, and stays at the top.
        let is_at_top = folder.is_empty() || (folder == "src" && options.working_folder.is_empty());
        web.target = Some(if is_at_top { name } else { format!("{folder}//{name}") });
        if !is_at_top && folder != options.working_folder {
            web.notes.push(format!("Its working folder is {folder}, which it is imported from"));
        }
        if command.has_several_commands() && changed_folder(command).is_none() {
            web.notes.push(not_run);
            return web;
        }

        options.other_words.remove(position);
        if !options.other_words.is_empty() {
            unapplied.push(format!("`{}`", options.other_words.join(" ")));
        }
        let other_folders = options.import_folders.iter().filter(|path| options.folder_at(path) != folder);
        unapplied.extend(other_folders.map(|path| format!("the import folder {path}")));
        if sources.has(GUNICORN_SETTINGS) && command.text.contains("gunicorn") {
            unapplied.push(GUNICORN_SETTINGS.to_owned());
        }
        if !unapplied.is_empty() {
            web.notes.push(format!(
                "The runtime serves it in place of the Procfile's server, without {}; --command would run that server",
                unapplied.join(", ")
            ));
        }
        web
    }
}

/// The folder of a command such as `cd FOLDER && gunicorn`.
fn changed_folder(command: &CommandLine) -> Option<String> {
    match &command.preparation[..] {
        [program, folder, _separator] if program == "cd" => Some(project_path(folder)),
        _ => None,
    }
}

impl Options {
    fn parse(command: &CommandLine, arguments: &[String]) -> Self {
        let mut options = Self {
            variables: command.variables.clone(),
            working_folder: changed_folder(command).unwrap_or_default(),
            ..Self::default()
        };
        if let Some(path) = options.variables.remove("PYTHONPATH") {
            options.import_folders.extend(path.split(':').map(str::to_owned));
        }

        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let (option, attached) =
                argument.split_once('=').map_or((argument, None), |it| (it.0, Some(it.1)));
            let mut value = || attached.or_else(|| arguments.next()).unwrap_or_default();
            if option == "--chdir" {
                options.working_folder = options.folder_at(value());
            } else if IMPORT_OPTIONS.contains(&option) {
                options.import_folders.extend(value().split(',').map(str::to_owned));
            } else if VARIABLE_OPTIONS.contains(&option) {
                let value = value();
                match assignment(value) {
                    Some((name, value)) => options.variables.extend([(name.to_owned(), value.to_owned())]),
                    // daphne's `-e` is an endpoint.
                    None => options.other_words.push(format!("{option} {value}")),
                }
            } else if ADDRESS_OPTIONS.contains(&option) {
                value();
            } else if FACTORY_OPTIONS.contains(&option) {
                options.is_factory = true;
            } else {
                options.other_words.push(argument.to_owned());
            }
        }
        options
    }

    fn folder_at(&self, path: &str) -> String {
        project_path(&format!("{}/{path}", self.working_folder))
    }

    fn find_target(&self, sources: &Sources) -> Option<Target> {
        let mut folders: Vec<_> = self.import_folders.iter().map(|path| self.folder_at(path)).collect();
        folders.push(self.working_folder.clone());
        // A project with a `src` layout is installed before it is started.
        folders.push(self.folder_at("src"));
        let folder_of = |module: &str| {
            let path = module.replace('.', "/");
            let has_module = |folder: &&String| {
                [".py", "/__init__.py"]
                    .iter()
                    .any(|end| sources.has(&project_path(&format!("{folder}/{path}{end}"))))
            };
            folders.iter().find(has_module).cloned()
        };

        let words = self.other_words.iter().enumerate();
        let with_attribute =
            words.clone().filter_map(|(position, word)| Some((position, word.split_once(':')?)));
        // gunicorn takes a module alone too.
        let without_attribute = words.map(|(position, word)| (position, (word.as_str(), "application")));
        with_attribute.chain(without_attribute).find_map(|(position, (module, attribute))| {
            let is_name = attribute.starts_with(|first: char| first.is_alphabetic() || first == '_');
            let folder = folder_of(module).filter(|_| is_name)?;
            let call = if self.is_factory { "()" } else { "" };
            Some(Target { position, folder, name: format!("{module}:{attribute}{call}") })
        })
    }
}
