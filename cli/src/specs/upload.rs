//! `ArchiveUploadSpec`: which files make an archive.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use fissile_storage::{ArchiveBuilder, ArchiveFile, Selection};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{kinds::UPLOAD_SPEC, template::OPENING, values::is_one_of, values_files::ValuesFiles};
use crate::{archives::git::Repository, json, project::ProjectFiles};

/// How the URL starts by which a package in the specs refers to an upload.
pub(super) const UPLOAD_SCHEME: &str = "archive://";
/// The fields of a package's spec that hold an archive.
pub(super) const ARCHIVE_FIELDS: [&str; 2] = ["source", "deployment"];

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct UploadSpec {
    pub(super) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    rootdir: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    include: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    exclude: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) git: Option<Repository>,
    /// A folder that is packed as `fissile deploy` packs it.
    #[serde(skip_serializing_if = "String::is_empty")]
    project: String,
}

/// Where an upload in the specs takes its files from, as compared with a project.
pub(crate) enum Origin {
    /// From the project, or from where only the user knows, as with a repository or a variable.
    Project,
    /// From this other file or folder.
    Elsewhere(PathBuf),
    /// From a place that no longer exists, as when the project has been moved.
    Gone,
}

/// The folder that holds a spec directory. The paths in the specs start there.
pub(super) fn project_root(spec_directory: &Path) -> PathBuf {
    // A path such as `.` or `..` has no last name to remove.
    match (spec_directory.file_name(), spec_directory.parent()) {
        (Some(_), Some(parent)) => parent.to_owned(),
        _ => spec_directory.join(".."),
    }
}

/// The upload that a package's `source` or `deployment` names, if it names one.
pub(super) fn upload_name(archive: &Value) -> Option<&str> {
    archive["url"].as_str()?.strip_prefix(UPLOAD_SCHEME)
}

impl UploadSpec {
    /// `globs` start at the working directory, and are rewritten to start at the project's root.
    pub(crate) fn of_files(name: String, globs: &[String], spec_directory: &Path) -> Result<Self> {
        // This refuses a glob that matches nothing.
        ArchiveBuilder::new("").include(globs).select()?;

        let working_directory = std::env::current_dir()?;
        let root = working_directory.join(project_root(spec_directory));
        let root = root.canonicalize().unwrap_or_else(|_| working_directory.clone());
        let include = globs.iter().filter_map(|glob| rebase_glob(glob, &working_directory, &root)).collect();
        Ok(Self { name, include, ..Self::default() })
    }

    /// `path` is the absolute path of a project's folder or of its single file.
    pub(crate) fn of_project(
        name: String,
        path: &Path,
        is_zipped: bool,
        spec_directory: &Path,
    ) -> Result<Self> {
        let root = std::path::absolute(project_root(spec_directory).join("."))?;
        let root = root.canonicalize().with_context(|| format!("can't read {root:?}"))?;
        let shared = root.components().zip(path.components()).take_while(|(one, other)| one == other).count();
        let up = root.components().skip(shared).map(|_| Component::ParentDir);
        let relative: PathBuf = up.chain(path.components().skip(shared)).collect();
        let relative = if path == root { ".".to_owned() } else { relative.display().to_string() };

        let upload = Self { name, ..Self::default() };
        Ok(if is_zipped {
            Self { project: relative, ..upload }
        } else {
            Self { include: vec![relative], ..upload }
        })
    }

    /// `path` is as for [`Self::of_project`].
    pub(crate) fn origin(&self, path: &Path, spec_directory: &Path) -> Origin {
        let has_variable = self.to_document().to_string().contains(OPENING);
        if has_variable || self.git.is_some() {
            return Origin::Project;
        }

        let root = project_root(spec_directory);
        let start = root.join(&self.rootdir);
        let place = match self.include.as_slice() {
            [] => start.join(&self.project),
            [single_file] if start.join(single_file).is_file() => start.join(single_file),
            _ => return self.origin_of_matches(path, &root),
        };
        match place.canonicalize() {
            Ok(place) if place == path => Origin::Project,
            Ok(place) => Origin::Elsewhere(place),
            Err(_) => Origin::Gone,
        }
    }

    /// Globs are the project's if they take any of its files.
    fn origin_of_matches(&self, path: &Path, project_root: &Path) -> Origin {
        let matches = self.matches(project_root).map(|selection| selection.files()).unwrap_or_default();
        let files: Vec<_> = matches.iter().flat_map(|file| file.canonicalize()).collect();
        if files.iter().any(|file| file.starts_with(path)) {
            return Origin::Project;
        }
        files.into_iter().next().map_or(Origin::Gone, Origin::Elsewhere)
    }

    pub(crate) fn of_repository(name: String, repository: Repository) -> Self {
        Self { name, git: Some(repository), ..Self::default() }
    }

    /// How a package in the specs refers to it.
    pub(crate) fn url(&self) -> String {
        format!("{UPLOAD_SCHEME}{}", self.name)
    }

    pub(crate) fn to_document(&self) -> Value {
        let mut document = json!({"kind": UPLOAD_SPEC});
        let mut fields = json!(self);
        json::fields_mut(&mut document).append(json::fields_mut(&mut fields));
        document
    }

    /// The files on this machine that go into the archive, and the values files that stay out of it because
    /// `include` doesn't name them. Fails if the archive could not be made.
    pub(super) fn select(
        &self,
        project_root: &Path,
        values_files: &ValuesFiles,
    ) -> Result<(Selection, Vec<PathBuf>)> {
        let root = project_root.join(&self.rootdir);
        let named: Vec<_> = self.include.iter().map(|pattern| root.join(pattern)).collect();
        let mut selection = self.matches(project_root)?;
        let left_out = selection.remove_files(|file| values_files.contains(file) && !is_one_of(file, &named));
        if let Some(first) = left_out.first()
            && selection.files().is_empty()
        {
            bail!("the archive would be empty: the values file {first:?} stays out unless it is named");
        }
        Ok((selection, left_out))
    }

    /// The files on this machine that its globs take, values files included.
    pub(super) fn matches(&self, project_root: &Path) -> Result<Selection> {
        if !self.project.is_empty() {
            let has_other_source = self.git.is_some() || !self.include.is_empty() || !self.exclude.is_empty();
            ensure!(!has_other_source, "`project` can't be given with `git`, `include` or `exclude`");
            return ProjectFiles::scan(&project_root.join(&self.rootdir).join(&self.project))?.select();
        }
        if let Some(repository) = &self.git {
            let names_files = !self.include.is_empty() || !self.exclude.is_empty();
            ensure!(!names_files, "give either `git` or `include` and `exclude`");
            repository.check()?;
            return Ok(Selection::default());
        }
        let pack = ArchiveBuilder::new(project_root.join(&self.rootdir))
            .include(&self.include)
            .exclude(&self.exclude)?;
        Ok(pack.keep_lone_file().allow_unmatched().select()?)
    }
}

/// A glob that starts at `working_directory`, as one that starts at `root`.
fn rebase_glob(glob: &str, working_directory: &Path, root: &Path) -> Option<String> {
    let absolute = working_directory.join(glob);
    for (levels_up, ancestor) in root.ancestors().enumerate() {
        let Ok(rest) = absolute.strip_prefix(ancestor) else { continue };
        // `Path` drops the `/.` that means a folder's contents, so that is written as `/*`.
        let means_contents = rest.as_os_str().is_empty() || glob == "." || glob.ends_with("/.");
        let rest = if means_contents { rest.join("*") } else { rest.to_owned() };
        return Some(format!("{}{}", "../".repeat(levels_up), rest.display()));
    }
    None
}

/// Changes when any of these files is written, replaced, added or removed.
pub(super) fn fingerprint(files: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for file in files {
        file.hash(&mut hasher);
        let version =
            file.metadata().ok().map(|stat| (stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec()));
        version.hash(&mut hasher);
    }
    hasher.finish()
}

/// Archives that have been made, so that `--watch` packs only what changed and fetches a repository once.
#[derive(Default)]
pub(super) struct ArchiveCache {
    /// The keys have no names, so that uploads that differ only in name share an archive.
    by_upload: HashMap<UploadSpec, CachedArchive>,
}

struct CachedArchive {
    /// Of the files, when they were packed.
    fingerprint: u64,
    packed: ArchiveFile,
}

impl ArchiveCache {
    pub(super) fn pack(
        &mut self,
        upload: &UploadSpec,
        project_root: &Path,
        values_files: &ValuesFiles,
    ) -> Result<ArchiveFile> {
        let key = UploadSpec { name: String::new(), ..upload.clone() };
        let (selection, _) = upload.select(project_root, values_files)?;
        let fingerprint = fingerprint(&selection.files());
        if let Some(cached) = self.by_upload.get(&key)
            && cached.fingerprint == fingerprint
        {
            return Ok(cached.packed.clone());
        }

        let packed = match &upload.git {
            Some(repository) => repository.pack(project_root)?,
            None => selection.build()?,
        };
        self.by_upload.insert(key, CachedArchive { fingerprint, packed: packed.clone() });
        Ok(packed)
    }
}
