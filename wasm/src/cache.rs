//! Compiled code on disk, by the module's checksum and the engine's version and settings.
//!
//! This is the only place where native code is loaded. The folder is closed to other users, no
//! package or sandbox reaches it, and only [`Cache::fill`] writes to it. Each artifact has a seal, a
//! digest of its name and content, which exposes one that was damaged or came by another way.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};
use tokio::task::block_in_place;
use wasmtime::component::Component;
use wasmtime::error::Context;
use wasmtime::{Engine, Module, Precompiled, Result, ensure};

use crate::compiler;
use crate::source::Source;

/// Artifacts that no function uses are kept up to this size, for restarts and rollbacks.
const SPARE_BYTES: u64 = 1 << 30;
/// A younger file may be one that is being written.
const SETTLED: Duration = Duration::from_secs(3600);

pub enum Compiled {
    Module(Module),
    Component(Component),
}

pub struct Cache {
    engine: Engine,
    version: u64,
    folder: PathBuf,
    _temporary: Option<TempDir>,
}

impl Cache {
    pub fn new(engine: &Engine) -> Result<Self> {
        let (folder, temporary) = match std::env::var_os("FISSILE_RUNTIME_CACHE") {
            Some(folder) => (PathBuf::from(folder), None),
            None => {
                let private = fs::Permissions::from_mode(0o700);
                let temporary =
                    tempfile::Builder::new().prefix("fissile-wasm-").permissions(private).tempdir();
                let temporary = temporary.context("can't make a folder for compiled code")?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let mut version = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut version);
        let cache = Self { engine: engine.clone(), version: version.finish(), folder, _temporary: temporary };
        cache.secure()?;
        Ok(cache)
    }

    /// Makes the folder if it has been cleaned away, and checks that nobody else can write there.
    fn secure(&self) -> Result<()> {
        let folder = &self.folder;
        let made =
            DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.metadata());
        let made = made.with_context(|| format!("can't make the cache folder {folder:?}"))?;
        let private = made.uid() == rustix::process::geteuid().as_raw() && made.mode() & 0o022 == 0;
        ensure!(
            private,
            "the cache folder {folder:?} holds native code, so only this user may be able to write to it"
        );
        Ok(())
    }

    fn path(&self, checksum: &str) -> PathBuf {
        self.folder.join(format!("{checksum}-{:016x}.cwasm", self.version))
    }

    /// Compiles a module, unless a sealed artifact of it is here.
    pub async fn fill(&self, source: &Source, turns: &tokio::sync::Semaphore) -> Result<()> {
        let path = self.path(&source.checksum);
        self.secure()?;
        if block_in_place(|| is_sealed(&path)).unwrap_or(false) {
            return Ok(());
        }
        let _turn = turns.acquire().await?;
        let staged = NamedTempFile::new_in(&self.folder).context("can't write to the cache folder")?;
        compiler::compile(&source.bytes, staged.as_file().try_clone()?).await?;
        // Nothing is synced: after a power cut, the seal fails and the module is compiled again.
        block_in_place(|| {
            fs::write(path.with_extension("seal"), seal(&path, &staged.reopen()?)?)?;
            staged.persist(&path).map(drop).map_err(|failed| failed.error)
        })
        .context("can't store the compiled code")
    }

    /// Maps an artifact that [`fill`](Self::fill) has made or checked in this run. `kind` remembers
    /// what it holds, since finding that out takes as long as mapping it.
    #[expect(unsafe_code, reason = "wasmtime can't verify native code, so loading it is unsafe")]
    pub fn map(&self, checksum: &str, kind: &OnceLock<Precompiled>) -> Result<Compiled> {
        let path = self.path(checksum);
        if kind.get().is_none() {
            _ = kind.set(Engine::detect_precompiled_file(&path)?.context("it is not compiled code")?);
        }
        // SAFETY: the file is our compiler's output, as the module's comment explains. Artifacts are
        // replaced by renaming, so one never changes while it is mapped.
        unsafe {
            match kind.get() {
                Some(Precompiled::Component) => {
                    Component::deserialize_file(&self.engine, path).map(Compiled::Component)
                }
                _ => Module::deserialize_file(&self.engine, path).map(Compiled::Module),
            }
        }
    }

    /// Removes the oldest spare artifacts. A runtime that shares the folder and misses one compiles it again.
    pub fn prune(&self, in_use: impl IntoIterator<Item = String>) {
        let in_use = in_use.into_iter().map(|checksum| self.path(&checksum)).collect();
        prune(&self.folder, &in_use, SPARE_BYTES);
    }
}

fn is_sealed(path: &Path) -> io::Result<bool> {
    let artifact = File::open(path)?;
    _ = artifact.set_modified(SystemTime::now());
    Ok(fs::read_to_string(path.with_extension("seal"))? == seal(path, &artifact)?)
}

fn seal(path: &Path, artifact: &File) -> io::Result<String> {
    let mut hash = Sha256::new_with_prefix(path.file_name().unwrap_or_default().as_encoded_bytes());
    let mut reader = BufReader::with_capacity(64 << 10, artifact);
    while let block @ [_, ..] = reader.fill_buf()? {
        let length = block.len();
        hash.update(block);
        reader.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}

fn prune(folder: &Path, in_use: &HashSet<PathBuf>, mut room: u64) {
    let mut spare = Vec::new();
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(metadata) = path.metadata() else { continue };
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(".tmp") && age > SETTLED {
            _ = fs::remove_file(&path);
        } else if name.ends_with(".cwasm") && !in_use.contains(&path) {
            spare.push((age, metadata.len(), path));
        }
    }
    spare.sort();
    for (_, size, path) in spare {
        room = room.saturating_sub(size);
        if room == 0 {
            _ = fs::remove_file(&path);
            _ = fs::remove_file(path.with_extension("seal"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_takes_the_oldest_spare_artifacts_and_nothing_foreign() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("new.cwasm", 1),
            ("old.cwasm", 2),
            ("old.seal", 2),
            ("used.cwasm", 3),
            (".tmpA", 0),
            (".tmpB", 2),
            ("notes", 9),
        ];
        for (name, hours) in files {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(100).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
        }
        prune(folder.path(), &HashSet::from([folder.path().join("used.cwasm")]), 150);
        let left: Vec<_> =
            files.iter().map(|it| it.0).filter(|name| folder.path().join(name).exists()).collect();
        assert_eq!(left, ["new.cwasm", "used.cwasm", ".tmpA", "notes"]);
    }
}
