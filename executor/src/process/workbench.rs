//! The folder, tools and process of one source build.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fissile_environments::Runtime;
use fissile_resources::Environment;
use tokio::io::AsyncReadExt;
use tokio::process::Child;
use tokio::time::timeout;

use super::images::Target;
use super::runtimes::Invocation;
use super::view::{self, View};
use super::{Processes, lock, supervisor};
use crate::{Fault, Reason};

/// Time for the last output to arrive, and for a supervisor that is told to stop.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A place to run one build. Dropping it ends all that the build started, and removes its files.
#[derive(Debug)]
pub struct Workbench {
    helper: PathBuf,
    root: PathBuf,
    folder: PathBuf,
    view: Option<View>,
    variables: Vec<(OsString, OsString)>,
    supervisor: Option<Child>,
}

impl Processes {
    /// Prepares a build with the tools that stand for the environment's builder image. If they must
    /// be installed and that takes long, it calls `slow`.
    pub async fn workbench(
        &self,
        environment: &Environment,
        slow: impl FnOnce(),
    ) -> Result<Workbench, Fault> {
        let (runtime, command) = match self.runtimes.builder(&environment.spec.builder.image)? {
            Target::Bundled(runtime) => (runtime, None),
            Target::Command(words) => (Runtime::Binary, Some(words)),
        };
        let installed = self.runtimes.installed(runtime, slow).await?;
        let root = self.scratch.plain_folder(lock(&self.roster).next_number());
        let (folder, tools, temporary) = (root.join("packages"), root.join("tools"), root.join("tmp"));
        let mut bench = Workbench {
            helper: self.helper.clone(),
            root,
            folder,
            view: self.view.clone(),
            variables: Vec::new(),
            supervisor: None,
        };
        let prepare = || {
            [&bench.folder, &temporary].into_iter().try_for_each(fs::create_dir_all)?;
            let toolchain = installed.toolchain(&tools).map_err(io::Error::other)?;
            if let Some(words) = command {
                let line = shlex::try_join(words.iter().map(String::as_str)).map_err(io::Error::other)?;
                fs::write(&toolchain.build, format!("#!/bin/sh\nexec {line} \"$@\"\n"))?;
            }
            io::Result::Ok(toolchain.env)
        };
        bench.variables = prepare().map_err(|error| {
            Fault::new(Reason::RuntimeInstallFailed, format!("can't prepare the build's tools: {error}"))
        })?;
        bench.variables.push(("TMPDIR".into(), temporary.into()));
        // These two were meant for the image's file system.
        let own = environment.builder_variables().into_iter();
        let own = own.filter(|(name, _)| !matches!(name.as_str(), "PATH" | "TMPDIR"));
        bench.variables.extend(own.map(|(name, value)| (name.into(), value.into())));
        if let Some(view) = &mut bench.view {
            installed.folders().iter().chain([&bench.root]).for_each(|folder| view.keep(folder));
            view.mount(&bench.folder, view::PACKAGES);
        }
        Ok(bench)
    }
}

impl Workbench {
    /// An empty folder for the source and the result.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// That folder as the build sees it. Its path needs no quoting.
    pub fn folder_inside(&self) -> &Path {
        if self.view.is_some() { Path::new(view::PACKAGES) } else { &self.folder }
    }

    /// Runs a command to its end, and returns its exit code, or 128 plus the signal that ended it.
    /// Whatever it leaves running is killed.
    pub async fn run(
        &mut self,
        command: Vec<String>,
        variables: &[(&str, String)],
        mut output: impl FnMut(&[u8]),
    ) -> io::Result<i32> {
        let mut invocation = Invocation {
            words: command.into_iter().map(OsString::from).collect(),
            variables: self.variables.clone(),
        };
        invocation.variables.extend(variables.iter().map(|(name, value)| (name.into(), value.into())));
        if let Some(view) = self.view.clone() {
            invocation.words = view.around(invocation.words);
        }
        let temporary = self.root.join("tmp");
        let (child, mut pipe) = supervisor::spawn(&self.helper, &temporary, invocation, Some(&self.root))?;
        let child = self.supervisor.insert(child);
        // Waiting would close it, which is the order to stop. So is dropping this future.
        let _lifeline = child.stdin.take();
        let copy = async {
            let mut buffer = vec![0; 16 * 1024];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                output(&buffer[..length]);
            }
        };
        tokio::pin!(copy);
        let status = tokio::select! {
            () = &mut copy => child.wait().await?,
            status = child.wait() => {
                _ = timeout(LAST_WORDS, copy).await;
                status?
            }
        };
        status.code().ok_or_else(|| io::Error::other("its supervisor was killed"))
    }
}

impl Drop for Workbench {
    fn drop(&mut self) {
        let (root, supervisor) = (std::mem::take(&mut self.root), self.supervisor.take());
        // Without a runtime the daemon is ending, and the next one removes what is left.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            if let Some(mut supervisor) = supervisor {
                _ = timeout(LAST_WORDS, supervisor.wait()).await;
            }
            tokio::task::spawn_blocking(move || remove_all(&root));
        });
    }
}

/// Removes a folder even if it holds read-only ones, as Go's module cache does.
pub(super) fn remove_all(root: &Path) {
    if fs::remove_dir_all(root).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders
                .extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
        }
        _ = fs::remove_dir_all(root);
    }
}
