//! Runs one build in stages, so that an edit of the code doesn't install its dependencies again.
//!
//! The first stage is an ordinary stock build of a source that has only the files which list the
//! dependencies. Its result is kept. The daemon then puts the code beside that result, and builds again only
//! if the project has steps of its own. A source that doesn't allow this is built whole.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use fissile_environments::Runtime;
use fissile_resources::{Archive, Environment, InstalledDependencies, Package, Resource};
use fissile_storage::{ArchiveFile, ArchiveLoader, ArchiveStore, Digest, archive_url};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::backend::is_stock_command;
use crate::dependencies::{self, InstallPlan};
use crate::inputs::dependencies_key;
use crate::results::ResultCache;
use crate::{BuildBackend, BuildError, BuildLog, BuildRequest};

/// The daemon unpacks no larger source itself.
const MAX_SOURCE_BYTES: u64 = 512 << 20;

pub(crate) struct StagedBuild<'a> {
    pub(crate) backend: &'a dyn BuildBackend,
    pub(crate) archives: &'a ArchiveStore,
    pub(crate) results: &'a ResultCache,
    pub(crate) package: &'a Package,
    pub(crate) environment: &'a Arc<Environment>,
    pub(crate) time_limit: Duration,
    pub(crate) log: &'a BuildLog,
    /// Whether to install the dependencies even if an earlier build has.
    pub(crate) is_rebuild: bool,
    /// It is set as soon as there are any, since they are worth keeping even if a later stage fails.
    pub(crate) installed: Mutex<Option<InstalledDependencies>>,
}

/// A folder for the files that pass between the stages.
struct WorkFolder(TempDir);

impl WorkFolder {
    fn source(&self) -> PathBuf {
        self.0.path().join("source")
    }

    fn manifests(&self) -> PathBuf {
        self.0.path().join("manifests")
    }

    fn dependencies(&self) -> PathBuf {
        self.0.path().join("dependencies.zip")
    }
}

impl StagedBuild<'_> {
    /// Makes one attempt, and stores the result.
    pub(crate) async fn run(&self) -> Result<Digest, BuildError> {
        let whole = self.request()?;
        let work = Arc::new(WorkFolder(TempDir::new().map_err(platform_error)?));
        let Some(plan) = self.plan(&whole, &work).await else {
            return self.backend.build(&whole, self.log).await;
        };

        let plan = Arc::new(plan);
        let dependencies = self.install(&plan, &work).await?;
        let assembled = self.assemble(dependencies, &plan, &work).await?;
        if !plan.needs_build {
            return Ok(assembled);
        }

        let mut request = whole;
        request.package.spec.source = stored(assembled);
        self.backend.build(&request, self.log).await
    }

    fn request(&self) -> Result<BuildRequest, BuildError> {
        BuildRequest::new(self.package.clone(), self.environment.clone(), self.time_limit)
    }

    /// A source that can't be read has no plan either. Its whole build then says what is wrong.
    async fn plan(&self, request: &BuildRequest, work: &Arc<WorkFolder>) -> Option<InstallPlan> {
        let runtime = Runtime::for_builder_image(&self.environment.spec.builder.image)?;
        let (program, arguments) = request.command.split_first()?;
        if !is_stock_command(program) || !dependencies::installs_dependencies(runtime, arguments) {
            return None;
        }

        let loader = ArchiveLoader::from(self.archives.clone());
        loader.unzip_if_at_hand(&self.package.spec.source, &work.source(), MAX_SOURCE_BYTES).await.ok()?;

        let work = work.clone();
        let arguments = arguments.to_vec();
        let planning = move || dependencies::plan(runtime, &arguments, &work.source());
        tokio::task::spawn_blocking(planning).await.ok()?
    }

    /// Gives the archive of the installed dependencies, from an earlier build if there was one.
    async fn install(&self, plan: &Arc<InstallPlan>, work: &Arc<WorkFolder>) -> Result<Digest, BuildError> {
        let manifests = pack(plan, work, |plan, work| pack_manifests(plan, &work.manifests())).await?;
        let toolchain = self.backend.toolchain_identity(self.environment, self.log).await?;
        let key = dependencies_key(self.environment, &toolchain, manifests.digest());
        let namespace = self.package.namespace();

        let _install_lock = self.results.lock_build(namespace, &key).await;
        let earlier = self.results.renew(namespace, &key, self.archives).await;
        let dependencies = if let Some(earlier) = earlier.filter(|_| !self.is_rebuild) {
            self.log
                .note(&format!("Reused the dependencies that were installed for this {}.", plan.listed_in));
            earlier
        } else {
            self.log.note(&format!("Installing the dependencies of {}.", plan.listed_in));
            let mut request = self.request()?;
            request.command.truncate(1);
            request.command.extend(plan.arguments.iter().copied().map(String::from));
            request.package.spec.source = stored(self.store(&manifests).await?);
            let result = self.backend.build(&request, self.log).await?;
            self.results.insert(namespace, &key, result);
            result
        };

        *self.installed.lock() = Some(InstalledDependencies { key, checksum: dependencies.to_string() });
        Ok(dependencies)
    }

    /// Stores the source with its dependencies beside it.
    async fn assemble(
        &self,
        dependencies: Digest,
        plan: &Arc<InstallPlan>,
        work: &Arc<WorkFolder>,
    ) -> Result<Digest, BuildError> {
        let loader = ArchiveLoader::from(self.archives.clone());
        loader.save(&stored(dependencies), &work.dependencies()).await.map_err(platform_error)?;

        let merge = |plan: &InstallPlan, work: &WorkFolder| {
            let merged =
                ArchiveFile::folder_with_additions(&work.source(), &plan.folder, &work.dependencies());
            merged.map_err(io::Error::other)
        };
        self.store(&pack(plan, work, merge).await?).await
    }

    async fn store(&self, archive: &ArchiveFile) -> Result<Digest, BuildError> {
        let stored = self.archives.put_file(archive.path()).await;
        stored.map_err(BuildError::not_stored)
    }
}

/// Makes an archive on a thread that may block.
async fn pack(
    plan: &Arc<InstallPlan>,
    work: &Arc<WorkFolder>,
    make: fn(&InstallPlan, &WorkFolder) -> io::Result<ArchiveFile>,
) -> Result<ArchiveFile, BuildError> {
    let plan = plan.clone();
    let work = work.clone();
    let packed = tokio::task::spawn_blocking(move || make(&plan, &work)).await.map_err(platform_error)?;
    packed.map_err(|error| BuildError::Build(format!("the package can't be packed: {error}")))
}

fn pack_manifests(plan: &InstallPlan, folder: &Path) -> io::Result<ArchiveFile> {
    for (name, content) in &plan.manifests {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, content)?;
    }
    ArchiveFile::folder(folder).map_err(io::Error::other)
}

/// How a package refers to an archive in the store.
pub(crate) fn stored(digest: Digest) -> Archive {
    Archive::from_url(&archive_url(digest), &digest.to_string())
}

fn platform_error(error: impl std::fmt::Display) -> BuildError {
    BuildError::Platform(format!("the dependencies can't be put beside the code: {error}"))
}
