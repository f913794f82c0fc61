//! The folders and socket paths of one run of the daemon.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

/// A socket's path must fit in 104 bytes on macOS and 108 on Linux. This leaves room for its name.
const LONGEST_SOCKET_FOLDER: usize = 80;
const OUTSIDE_PREFIX: &str = "fissile-sockets-";
/// Points to the sockets when they had to go elsewhere, so that the next run can remove them.
const OUTSIDE_LINK: &str = "sockets";

#[derive(Debug)]
pub(super) struct Scratch {
    /// Random, so that no path or endpoint id of an earlier run comes back.
    pub(super) run: String,
    root: PathBuf,
    sockets: PathBuf,
}

impl Scratch {
    /// Empties `root` of what an earlier run left, and makes this run's folders.
    pub(super) fn create(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        remove(&root);
        let run = uuid::Uuid::new_v4().simple().to_string()[..10].to_owned();
        let inside = root.join(&run);
        DirBuilder::new().recursive(true).mode(0o700).create(&inside)?;
        let fits = |folder: &PathBuf| folder.to_str().is_some_and(|text| text.len() <= LONGEST_SOCKET_FOLDER);
        let sockets = if fits(&inside) {
            inside
        } else {
            let name = format!("{OUTSIDE_PREFIX}{run}");
            let outside = Some(std::env::temp_dir().join(&name)).filter(|it| it.is_absolute() && fits(it));
            let outside = outside.unwrap_or_else(|| Path::new("/tmp").join(name));
            symlink(&outside, root.join(OUTSIDE_LINK))?;
            DirBuilder::new().mode(0o700).create(&outside)?;
            outside
        };
        Ok(Self { run, root, sockets })
    }

    pub(super) fn folder(&self, host: u64) -> PathBuf {
        self.root.join(&self.run).join(host.to_string())
    }

    /// Where packages are unpacked.
    pub(super) fn code(&self) -> PathBuf {
        self.root.join(&self.run)
    }

    pub(super) fn socket(&self, host: u64) -> PathBuf {
        self.sockets.join(format!("{host}.sock"))
    }

    pub(super) fn remove(&self) {
        remove(&self.root);
    }
}

fn remove(root: &Path) {
    if let Ok(outside) = fs::read_link(root.join(OUTSIDE_LINK)) {
        // The name may have passed to someone else, if the temporary folder was emptied meanwhile.
        let named =
            outside.file_name().is_some_and(|name| name.to_string_lossy().starts_with(OUTSIDE_PREFIX));
        let owned =
            fs::symlink_metadata(&outside).is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
        if named && owned {
            _ = fs::remove_dir_all(outside);
        }
    }
    _ = fs::remove_dir_all(root);
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::Scratch;

    #[test]
    fn sockets_work_under_a_long_home_and_the_next_run_removes_them() {
        let home = tempfile::tempdir().unwrap();
        let root = home.path().join("long-".repeat(40)).join("run");
        let killed = Scratch::create(&root).unwrap();
        UnixListener::bind(killed.socket(u64::from(u32::MAX))).unwrap();

        let next = Scratch::create(&root).unwrap();
        assert_ne!(next.socket(1), killed.socket(1));
        assert!(!killed.sockets.exists());
        next.remove();
        assert!(!next.sockets.exists() && !root.exists());
    }
}
