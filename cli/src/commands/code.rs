//! The flags that name a package's code, and the archives that they make.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use fissile_resources::{Archive, Environment, Package, Resource};
use fissile_storage::{ArchiveBuilder, ArchiveFile, ArchiveLoader, Digest, stored_digest};
use serde_json::Value;

use crate::{
    archives::{git::Repository, transfer},
    arguments::flags::set_if_given,
    platform::Platform,
    specs::UploadSpec,
};

#[derive(Args)]
#[command(next_help_heading = "Code")]
pub(crate) struct CodeFlags {
    /// One file or URL that is ready to run
    #[arg(long, value_name = "FILE", conflicts_with_all = ["deploy", "git"])]
    code: Option<String>,
    /// Files, globs, a zip or a URL to build
    #[arg(long = "sourcearchive", visible_aliases = ["source", "src"], value_name = "GLOB", num_args = 1..)]
    source: Vec<String>,
    /// Files, globs, a zip or a URL that is ready to run
    #[arg(long = "deployarchive", visible_alias = "deploy", value_name = "GLOB", num_args = 1..)]
    deploy: Vec<String>,
    /// The SHA-256 that the source must have
    #[arg(long = "srcchecksum", value_name = "HEX", requires = "source")]
    source_checksum: Option<Digest>,
    /// The SHA-256 that the deployment archive must have
    #[arg(long = "deploychecksum", value_name = "HEX")]
    deploy_checksum: Option<Digest>,
    /// Record no checksum for a URL, rather than download it to find one
    #[arg(long)]
    insecure: bool,
    /// A Git repository; it is built if the environment has a builder
    #[arg(long, value_name = "URL", conflicts_with_all = ["source", "deploy"])]
    git: Option<String>,
    /// Its branch, tag or commit [default: the default branch]
    #[arg(long, value_name = "REF", requires = "git")]
    git_ref: Option<String>,
    /// The folder or file in it [default: all of it]
    #[arg(long, value_name = "PATH", requires = "git")]
    git_path: Option<String>,
    /// Replaces the environment's build command
    #[arg(long = "buildcmd", value_name = "COMMAND")]
    build_command: Option<String>,
}

/// Where the code for one of a package's two archives is.
enum CodeLocation {
    File(PathBuf),
    Globs(Vec<String>),
    Url(String),
    Git(Repository),
}

/// New archives for a package. An empty one was not given.
pub(super) struct NewCode {
    source: Archive,
    deployment: Archive,
    build_command: Option<String>,
    /// Set if the code is one file, whose name its archive doesn't hold.
    file_name: Option<String>,
}

impl NewCode {
    pub(super) fn apply(&self, package: &mut Package) {
        if !self.source.is_empty() || !self.deployment.is_empty() {
            package.set_file_name(self.file_name.as_deref());
        }

        let spec = &mut package.spec;
        set_if_given(&mut spec.build_command, &self.build_command);
        if !self.deployment.is_empty() {
            spec.deployment = self.deployment.clone();
            // A source left behind would be built over the new code.
            spec.source = Archive::default();
        }
        // The deployment archive of the last build stays, and serves until the new build succeeds.
        if !self.source.is_empty() {
            spec.source = self.source.clone();
        }
    }
}

impl CodeFlags {
    fn has_code(&self) -> bool {
        self.code.is_some() || self.git.is_some() || !self.source.is_empty() || !self.deploy.is_empty()
    }

    /// Whether the flags would change nothing in a package.
    pub(super) fn is_empty(&self) -> bool {
        !self.has_code() && self.build_command.is_none()
    }

    pub(super) fn require_code(&self) -> Result<()> {
        ensure!(self.has_code(), "give the code with --code, --deploy, --src or --git");
        Ok(())
    }

    fn source_location(&self) -> Result<Option<CodeLocation>> {
        let Some(url) = &self.git else { return parse_locations(&self.source) };
        let repository = Repository {
            url: url.clone(),
            revision: self.git_ref.clone().unwrap_or_default(),
            subpath: self.git_path.clone().unwrap_or_default(),
        };
        Ok(Some(CodeLocation::Git(repository)))
    }

    fn deployment_location(&self) -> Result<Option<CodeLocation>> {
        match &self.code {
            Some(url) if is_url(url) => Ok(Some(CodeLocation::Url(url.clone()))),
            Some(file) => Ok(Some(CodeLocation::File(file.into()))),
            None => parse_locations(&self.deploy),
        }
    }

    /// Packs the code, and uploads what is too large to go in the package.
    pub(super) async fn upload(&self, platform: &Platform, environment: &str) -> Result<NewCode> {
        // Both are parsed first, so that a bad flag uploads nothing.
        let source_location = self.source_location()?;
        let deployment_location = self.deployment_location()?;
        let (mut source, _) = self.upload_archive(platform, source_location, self.source_checksum).await?;
        let (mut deployment, file_name) =
            self.upload_archive(platform, deployment_location, self.deploy_checksum).await?;

        if !source.is_empty() && lacks_builder(platform, environment).await? {
            if self.git.is_some() {
                // A repository that can't be built is run as it is.
                std::mem::swap(&mut source, &mut deployment);
            } else {
                warn!(
                    "environment '{environment}' has no builder; add one with `fissile env update --builder`"
                );
            }
        }
        Ok(NewCode { source, deployment, build_command: self.build_command.clone(), file_name })
    }

    /// Gives the name of the file too, if the archive is one that was taken as it is.
    async fn upload_archive(
        &self,
        platform: &Platform,
        location: Option<CodeLocation>,
        checksum: Option<Digest>,
    ) -> Result<(Archive, Option<String>)> {
        let packed = match location {
            None => return Ok((Archive::default(), None)),
            Some(CodeLocation::Url(url)) => {
                return Ok((self.url_with_checksum(&url, checksum).await?, file_name_in_url(&url)));
            }
            Some(CodeLocation::File(path)) => {
                ensure!(
                    !path.is_dir(),
                    "--code takes one file; for a folder use --deploy '{}/*'",
                    path.display()
                );
                ArchiveFile::file(path)?
            }
            Some(CodeLocation::Globs(globs)) => {
                let selection = ArchiveBuilder::new("").include(globs).select()?;
                transfer::note_left_out("Environment files", selection.left_out(), "beside the other files");
                selection.build()?
            }
            Some(CodeLocation::Git(repository)) => repository.pack(Path::new(""))?,
        };

        if let Some(expected) = checksum {
            let actual = packed.digest();
            ensure!(actual == expected, "checksum mismatch: expected sha256 {expected}, got {actual}");
        }
        let archive = transfer::upload_if_large(platform, &packed).await?;
        Ok((archive, packed.lone_file_name().map(String::from)))
    }

    /// Points a package at the code without packing it. Returns the package's document, after those
    /// that say where `spec apply` will find the code.
    pub(super) async fn spec_documents(
        &self,
        mut package: Package,
        spec_directory: &Path,
    ) -> Result<Vec<Value>> {
        let source_location = self.source_location()?;
        let deployment_location = self.deployment_location()?;

        let mut documents = Vec::new();
        let mut declare = async |suffix: &str, location: Option<CodeLocation>, checksum: Option<Digest>| {
            let name = format!("{}-{suffix}", package.name());
            let upload = match location {
                None => return Ok(Archive::default()),
                Some(CodeLocation::Url(url)) => return self.url_with_checksum(&url, checksum).await,
                Some(CodeLocation::File(path)) => {
                    UploadSpec::of_files(name, &[path.display().to_string()], spec_directory)?
                }
                Some(CodeLocation::Globs(globs)) => UploadSpec::of_files(name, &globs, spec_directory)?,
                Some(CodeLocation::Git(repository)) => {
                    repository.check()?;
                    UploadSpec::of_repository(name, repository)
                }
            };
            documents.push(upload.to_document());
            Ok(Archive::from_url(&upload.url(), ""))
        };
        let source = declare("source", source_location, self.source_checksum).await?;
        let deployment = declare("deploy", deployment_location, self.deploy_checksum).await?;

        // `spec apply` finds the name of a file on this machine by itself.
        let file_name = self.code.as_deref().filter(|code| is_url(code)).and_then(file_name_in_url);
        let code = NewCode { source, deployment, build_command: self.build_command.clone(), file_name };
        code.apply(&mut package);
        documents.push(package.to_json());
        Ok(documents)
    }

    /// The checksum keeps the code at the URL from changing unnoticed. If it is neither given nor
    /// part of the URL, the code is downloaded to find it.
    async fn url_with_checksum(&self, url: &str, given: Option<Digest>) -> Result<Archive> {
        let without_checksum = Archive::from_url(url, "");
        let checksum = match given.or(stored_digest(&without_checksum)) {
            Some(checksum) => checksum,
            None if self.insecure => return Ok(without_checksum),
            None => {
                let scratch = tempfile::tempdir()?;
                let downloaded =
                    ArchiveLoader::default().save(&without_checksum, &scratch.path().join("archive")).await;
                downloaded.context("can't find the URL's checksum (give it, or use --insecure)")?
            }
        };
        Ok(Archive::from_url(url, &checksum.to_string()))
    }
}

/// Reads the values of `--src` or `--deploy`.
fn parse_locations(given: &[String]) -> Result<Option<CodeLocation>> {
    let mut items = Vec::new();
    for value in given {
        // Fission splits these flags at commas, but a URL or a file may have one in its name.
        if is_url(value) || Path::new(value).exists() {
            items.push(value.clone());
        } else {
            items.extend(value.split(',').map(str::to_owned));
        }
    }

    match &items[..] {
        [] => Ok(None),
        [url] if is_url(url) => Ok(Some(CodeLocation::Url(url.clone()))),
        _ => {
            ensure!(!items.iter().any(|item| is_url(item)), "a URL must be an archive's only source");
            ensure!(!items.iter().any(String::is_empty), "a file name is empty");
            Ok(Some(CodeLocation::Globs(items)))
        }
    }
}

fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// The last part of a URL's path, if it looks like the name of a file other than a zip.
fn file_name_in_url(url: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok()?;
    let name = url.path_segments()?.next_back()?;
    let (_, extension) = name.rsplit_once('.')?;
    (!extension.eq_ignore_ascii_case("zip")).then(|| name.to_owned())
}

/// An environment that doesn't exist may yet be created with a builder, so it gives `false`.
async fn lacks_builder(platform: &Platform, environment: &str) -> Result<bool> {
    let environment = platform.store.find::<Environment>(&platform.namespace, environment).await?;
    Ok(environment.is_some_and(|environment| !environment.spec.has_builder()))
}
