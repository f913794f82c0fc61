//! Reads how a Node.js project says that it starts, and whether the Node.js runtime can do the same.

use std::collections::BTreeMap;

use serde_json::Value;

use super::exports::stem;
use crate::project::{
    command_line::{CommandLine, program_name, project_path, suits_function},
    sources::Sources,
};

const PACKAGE_MANAGERS: [&str; 3] = ["npm", "yarn", "pnpm"];
const TYPESCRIPT_RUNNERS: [&str; 2] = ["tsx", "ts-node"];
const WATCHERS: [&str; 4] = ["nodemon", "ts-node-dev", "tsnd", "node-dev"];
/// Scripts may run each other in a circle.
const MAX_SCRIPT_DEPTH: usize = 8;

#[derive(Default)]
pub(super) struct Start {
    /// The Procfile's, or `npm start`.
    pub(super) command: String,
    /// What that comes to, after the scripts of package.json.
    pub(super) final_command: String,
    /// The script that it runs. `None` if it runs another program.
    pub(super) file: Option<String>,
    pub(super) variables: BTreeMap<String, String>,
    /// Why only the command itself can start the project. It continues "since".
    pub(super) obstacle: Option<String>,
    /// What the runtime does differently.
    pub(super) notes: Vec<String>,
}

struct Reader<'a> {
    sources: &'a Sources<'a>,
    manifest: &'a Value,
    build_folder: Option<&'a str>,
    start: Start,
}

impl Start {
    /// `None` if the project doesn't say how it starts.
    pub(super) fn read(
        sources: &Sources,
        manifest: &Value,
        build_folder: Option<&str>,
        web: Option<&CommandLine>,
    ) -> Option<Self> {
        let scripts = &manifest["scripts"];
        // NestJS's `start` compiles the project each time, and is meant for development.
        let is_nest = scripts["start"].as_str().is_some_and(|script| script.starts_with("nest start"));
        let command = match web {
            Some(web) => &web.text,
            None if is_nest && scripts["start:prod"].is_string() => "npm run start:prod",
            None => scripts["start"].as_str().map(|_| "npm start")?,
        };
        let start = Self { command: command.to_owned(), ..Self::default() };
        let mut reader = Reader { sources, manifest, build_folder, start };
        reader.read_command(command, 0);
        Some(reader.start)
    }

    pub(super) fn not_run_note(&self) -> String {
        format!(
            "The start command `{}` is not run; --command '{}' would run it",
            self.final_command, self.command
        )
    }
}

impl Reader<'_> {
    fn set_obstacle(&mut self, obstacle: String) {
        self.start.obstacle.get_or_insert(obstacle);
    }

    fn read_command(&mut self, text: &str, depth: usize) {
        let command = CommandLine::new(text);
        self.start.final_command = text.to_owned();
        if command.has_several_commands() {
            self.set_obstacle(format!("`{text}` is several commands"));
        }
        for (name, value) in command.variables {
            if !suits_function(&name, &value) {
                self.set_obstacle(format!("`{text}` sets {name}"));
            }
            self.start.variables.insert(name, value);
        }

        let words: Vec<_> =
            command.words.iter().map(String::as_str).skip_while(|word| *word == "npx").collect();
        let Some((program, arguments)) = words.split_first() else { return };
        match (program_name(program), arguments) {
            (program, _) if PACKAGE_MANAGERS.contains(&program) => self.read_script(arguments, depth),
            ("node", _) => self.read_node(arguments),
            ("tsx", ["watch", rest @ ..]) => self.read_watcher(rest),
            (program, _) if WATCHERS.contains(&program) => self.read_watcher(arguments),
            (program, _) if TYPESCRIPT_RUNNERS.contains(&program) => self.read_runner(program, arguments),
            ("nest", ["start"] | ["start", "--watch"]) => {
                self.start.file = self.build_folder.map(|folder| format!("{folder}/main"));
            }
            (program, _) if arguments.contains(&"node") => {
                self.set_obstacle(format!("`{text}` starts Node.js through {program}"));
            }
            _ => {}
        }
    }

    /// `arguments` are those of npm or the like.
    fn read_script(&mut self, arguments: &[&str], depth: usize) {
        let (["run", name] | [name]) = arguments else {
            return self.set_obstacle(format!(
                "`{}` has more arguments than a script's name",
                self.start.final_command
            ));
        };
        let scripts = &self.manifest["scripts"];
        let Some(script) = scripts[name].as_str().filter(|_| depth < MAX_SCRIPT_DEPTH) else { return };
        if scripts[format!("pre{name}")].is_string() {
            self.set_obstacle(format!("package.json has a `pre{name}` script"));
        }
        self.read_command(script, depth + 1);
    }

    fn read_node(&mut self, arguments: &[&str]) {
        let mut rest = Vec::new();
        let mut arguments = arguments.iter().copied();
        while let Some(argument) = arguments.next() {
            let environment_file = match argument.split_once('=') {
                Some(("--env-file" | "--env-file-if-exists", file)) => Some(file),
                None if argument == "--env-file" => arguments.next(),
                _ => None,
            };
            match environment_file {
                // Node.js itself would refuse to start without the file.
                Some(file) if !self.sources.is_deployed(&project_path(file)) => self.start.notes.push(format!(
                    "The start command's {file} is not deployed, so give its variables with --env-from-secret"
                )),
                _ if argument == "--watch" => {}
                _ => rest.push(argument),
            }
        }
        self.start.file = self.only_file(&rest);
    }

    /// These compile more than the runtime does, and read tsconfig.json.
    fn read_runner(&mut self, program: &str, arguments: &[&str]) {
        if self.build_folder.is_none() {
            let mut lists = ["dependencies", "devDependencies"].into_iter();
            let is_listed = lists.any(|list| self.manifest[list][program].is_string());
            let advice = if is_listed { "" } else { " (add it to package.json's dependencies)" };
            self.set_obstacle(format!("the project has no build, and so needs {program}{advice}"));
        }
        self.start.file = self.only_file(arguments).map(|file| self.compiled(file));
    }

    fn read_watcher(&mut self, arguments: &[&str]) {
        let is_script = |path: &String| stem(path) != path || (!path.contains('.') && self.sources.has(path));
        let file = match arguments {
            [] => Some(String::new()),
            [only] if !only.starts_with('-') => Some(project_path(only)),
            _ => {
                self.start.notes.push(self.start.not_run_note());
                let words = arguments.iter().flat_map(|argument| argument.split_whitespace());
                words.map(project_path).rfind(is_script)
            }
        };
        self.start.file = file.map(|file| self.compiled(file));
    }

    fn only_file(&mut self, arguments: &[&str]) -> Option<String> {
        match arguments {
            [file] if !file.starts_with('-') => Some(project_path(file)),
            _ => {
                self.set_obstacle(format!("`{}` has flags or arguments", self.start.final_command));
                None
            }
        }
    }

    /// What the build makes of a TypeScript file, if there is a build.
    fn compiled(&self, file: String) -> String {
        let stem = stem(&file);
        match self.build_folder.filter(|_| stem != file && file.ends_with("ts")) {
            Some(folder) => format!("{folder}/{}", stem.strip_prefix("src/").unwrap_or(stem)),
            None => file,
        }
    }
}
