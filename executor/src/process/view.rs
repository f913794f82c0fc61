//! The pod's view of the file system, made with bubblewrap.
//!
//! A process gets the machine's files as they are, less the platform's own, plus the folders that a
//! pod has. Its own user namespace keeps it from reading other processes' files through `/proc`.
//! Process ids and the network stay the machine's, so debuggers and local services work as usual.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub(super) const PROGRAM: &str = "bwrap";

pub(super) const USER_CODE: &str = "/userfunc";
pub(super) const SECRETS: &str = "/secrets";
pub(super) const CONFIGS: &str = "/configs";
pub(super) const PACKAGES: &str = "/packages";

#[derive(Clone, Debug)]
pub(super) struct View {
    words: Vec<OsString>,
    hidden: Vec<PathBuf>,
}

impl View {
    /// Tries bubblewrap out, and says what differs if it doesn't work.
    pub(super) fn find(hidden: &[PathBuf]) -> Option<Self> {
        let view = Self::new(hidden).and_then(|view| view.try_out().map(|()| view));
        view.inspect_err(|error| {
            tracing::warn!(
                "functions and builds run without a sandbox: {error}. They have no /secrets, /configs or \
                 /userfunc (use $FISSION_SECRETS_DIR, $FISSION_CONFIGS_DIR and $USERFUNCVOL), and can read \
                 the platform's folder, every secret included. --no-sandbox silences this"
            );
        })
        .ok()
    }

    fn new(hidden: &[PathBuf]) -> io::Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(PROGRAM));
        let program = candidates.find(|it| it.is_absolute() && it.is_file());
        let program = program.ok_or_else(|| io::Error::other("bubblewrap is not installed"))?;
        let mut view = Self { words: vec![program.into()], hidden: Vec::new() };
        view.words.extend(["--unshare-user", "--cap-drop", "ALL"].map(OsString::from));
        // The root is put together anew, since the pod's folders can't be made in the real one.
        for entry in std::fs::read_dir("/")? {
            let path = entry?.path();
            if [USER_CODE, SECRETS, CONFIGS, PACKAGES].iter().any(|own| path == Path::new(own)) {
                continue;
            }
            match std::fs::read_link(&path) {
                Ok(target) => view.add("--symlink", &[&target, &path]),
                Err(_) => view.add("--dev-bind-try", &[&path, &path]),
            }
        }
        for folder in hidden {
            let folder = folder.canonicalize()?;
            if !view.hides(&folder) {
                view.add("--tmpfs", &[&folder]);
                view.hidden.push(folder);
            }
        }
        Ok(view)
    }

    fn try_out(&self) -> io::Result<()> {
        let words = self.clone().around(["/bin/sh", "-c", ":"].map(OsString::from).into());
        let output = Command::new(&words[0]).args(&words[1..]).stdin(Stdio::null()).output()?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(io::Error::other(format!("bubblewrap doesn't work here ({})", said.trim())))
    }

    /// Keeps a folder where it is, though it may be inside a hidden one.
    pub(super) fn keep(&mut self, folder: &Path) {
        let folder = folder.canonicalize().ok();
        if let Some(folder) = folder.filter(|it| self.hides(it) && !self.hidden.contains(it)) {
            self.add("--bind", &[&folder, &folder]);
        }
    }

    /// Shows a folder at one of the pod's paths.
    pub(super) fn mount(&mut self, folder: &Path, at: &str) {
        self.add("--bind", &[folder, Path::new(at)]);
    }

    /// The command line that runs `command` with this view.
    pub(super) fn around(self, command: Vec<OsString>) -> Vec<OsString> {
        self.words.into_iter().chain(["--".into()]).chain(command).collect()
    }

    fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    fn add(&mut self, option: &str, paths: &[&Path]) {
        self.words.push(option.into());
        self.words.extend(paths.iter().map(|path| path.as_os_str().to_owned()));
    }
}
