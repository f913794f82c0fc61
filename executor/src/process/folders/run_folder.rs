//! The folders and socket paths of one run of the daemon.
//!
//! They are all in `<root>/<run id>`. If that path is too long for a socket, or would need quoting in a
//! shell, sockets and builds go to a second folder among the machine's temporary files.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::removal::remove_all;

/// A socket's path must fit in 104 bytes on macOS and 108 on Linux. This leaves room for its name.
const MAX_SOCKET_FOLDER_BYTES: usize = 80;
const RUN_ID_LENGTH: usize = 10;
const OWNER_ONLY: u32 = 0o700;
const CODE_SUBFOLDER: &str = "code";
const SECOND_FOLDER_PREFIX: &str = "fissile-sockets-";
/// The name of a link to the second folder, by which the next run finds and removes it.
const SECOND_FOLDER_LINK: &str = "sockets";

#[derive(Debug)]
pub(crate) struct RunFolder {
    /// It is random, so that no path or endpoint id of an earlier run comes back.
    pub(crate) run_id: String,
    root: PathBuf,
    /// A folder whose path is short enough for sockets, and safe in build scripts that quote nothing.
    shell_safe_base: PathBuf,
    next_number: AtomicU64,
}

impl RunFolder {
    /// Makes this run's folders, and starts to remove what an earlier run left in `root`.
    pub(crate) fn create(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        remove_second_folder(&root);
        remove_earlier_runs_in_background(&root);

        let mut run_id = uuid::Uuid::new_v4().simple().to_string();
        run_id.truncate(RUN_ID_LENGTH);
        let base = root.join(&run_id);
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(base.join(CODE_SUBFOLDER))?;

        let shell_safe_base =
            if is_short_and_shell_safe(&base) { base } else { create_second_folder(&root, &run_id)? };
        Ok(Self { run_id, root, shell_safe_base, next_number: AtomicU64::new(1) })
    }

    /// A number that no other folder, socket or endpoint of this run has.
    pub(crate) fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Relaxed)
    }

    /// The folder that holds the hosts' folders and the unpacked packages.
    pub(crate) fn base(&self) -> PathBuf {
        self.root.join(&self.run_id)
    }

    /// The folder that holds sockets and builds. It is usually the [`base`](Self::base).
    pub(crate) fn shell_safe_base(&self) -> &Path {
        &self.shell_safe_base
    }

    pub(crate) fn relative_to_base<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.base()).unwrap_or(path)
    }

    pub(crate) fn host_folder(&self, number: u64) -> PathBuf {
        self.base().join(number.to_string())
    }

    pub(crate) fn build_folder(&self, number: u64) -> PathBuf {
        self.shell_safe_base.join(number.to_string())
    }

    /// Where packages are unpacked.
    pub(crate) fn code_folder(&self) -> PathBuf {
        self.base().join(CODE_SUBFOLDER)
    }

    /// Makes a folder for one socket, and returns the path that the socket is to have. With a folder of
    /// its own, a sandbox can show it without the other sockets.
    pub(crate) fn create_socket_path(&self, number: u64) -> io::Result<PathBuf> {
        let folder = self.shell_safe_base.join(format!("s{number}"));
        fs::create_dir(&folder)?;
        Ok(folder.join("socket"))
    }

    pub(crate) fn remove(&self) {
        remove_second_folder(&self.root);
        remove_all(&self.root);
    }
}

fn is_short_and_shell_safe(folder: &Path) -> bool {
    let Some(text) = folder.to_str() else { return false };
    let is_safe = |character: char| character.is_alphanumeric() || "/._-+".contains(character);
    text.len() <= MAX_SOCKET_FOLDER_BYTES && text.chars().all(is_safe)
}

fn create_second_folder(root: &Path, run_id: &str) -> io::Result<PathBuf> {
    let name = format!("{SECOND_FOLDER_PREFIX}{run_id}");
    let mut folder = std::env::temp_dir().join(&name);
    if !folder.is_absolute() || !is_short_and_shell_safe(&folder) {
        folder = Path::new("/tmp").join(name);
    }

    // The link is made first, so that a daemon that is killed here leaves no folder that nothing names.
    symlink(&folder, root.join(SECOND_FOLDER_LINK))?;
    DirBuilder::new().mode(OWNER_ONLY).create(&folder)?;
    Ok(folder)
}

fn remove_second_folder(root: &Path) {
    let link = root.join(SECOND_FOLDER_LINK);
    if let Ok(second_folder) = fs::read_link(&link)
        && is_our_second_folder(&second_folder)
    {
        remove_all(&second_folder);
    }
    _ = fs::remove_file(link);
}

/// A killed daemon leaves every package unpacked, and removing those can take many seconds.
fn remove_earlier_runs_in_background(root: &Path) {
    let earlier_runs: Vec<_> =
        fs::read_dir(root).into_iter().flatten().flatten().map(|run| run.path()).collect();
    if !earlier_runs.is_empty() {
        std::thread::spawn(move || earlier_runs.iter().for_each(|run| remove_all(run)));
    }
}

/// The name may have passed to another user, if the temporary folder was emptied since the last run.
fn is_our_second_folder(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let user = rustix::process::geteuid().as_raw();
    let is_owned = fs::symlink_metadata(folder).is_ok_and(|metadata| metadata.uid() == user);
    name.starts_with(SECOND_FOLDER_PREFIX) && is_owned
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use fissile_test_wait::until_true;

    use super::RunFolder;

    #[tokio::test]
    async fn sockets_work_under_a_long_home_and_the_next_run_removes_them() {
        let home = tempfile::tempdir().unwrap();
        let root = home.path().join("long-".repeat(40)).join("run");
        let killed = RunFolder::create(&root).unwrap();
        UnixListener::bind(killed.create_socket_path(u64::from(u32::MAX)).unwrap()).unwrap();

        let next = RunFolder::create(&root).unwrap();
        assert_ne!(next.build_folder(1), killed.build_folder(1));
        assert!(!killed.shell_safe_base.exists());
        until_true("the earlier run's folder to go", async || !killed.base().exists()).await;
        next.remove();
        assert!(!next.shell_safe_base.exists() && !root.exists());
    }
}
