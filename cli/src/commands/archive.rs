//! `fissile archive`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use fissile_resources::Archive;
use fissile_storage::{ArchiveFile, Digest, archive_url, archive_users};

use crate::{
    archives::transfer,
    arguments::flags::OutputFlag,
    platform::{Context, Platform},
};

#[derive(Subcommand)]
pub(crate) enum ArchiveCommand {
    /// Upload a file. It is pruned unless a package refers to it within an hour
    #[command(after_help = "Example:\n  fissile archive upload --name app.zip")]
    Upload {
        /// The file
        #[arg(long = "name", value_name = "FILE")]
        file: PathBuf,
    },
    /// List the ids of all archives
    List(OutputFlag),
    /// Download an archive
    Download {
        #[command(flatten)]
        archive: ArchiveIdFlag,
        /// The file to write [default: the id]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print the URL by which a package refers to an archive
    GetUrl(ArchiveIdFlag),
    /// Delete an archive
    Delete {
        #[command(flatten)]
        archive: ArchiveIdFlag,
        /// Delete it even if a package or a revision refers to it
        #[arg(short, long)]
        force: bool,
    },
}

#[derive(Args)]
pub(crate) struct ArchiveIdFlag {
    /// The archive's id
    #[arg(long)]
    id: String,
}

impl ArchiveIdFlag {
    fn url(&self) -> Result<String> {
        let id = &self.id;
        let digest = Digest::from_id(id)
            .with_context(|| format!("{id:?} is not an id; see `fissile archive list`"))?;
        Ok(archive_url(digest))
    }

    async fn refuse_if_in_use(&self, platform: &Platform) -> Result<()> {
        // The deletion itself reports an id that no archive can have.
        let Some(digest) = Digest::from_id(&self.id) else { return Ok(()) };
        let users = archive_users(&platform.store, digest).await;
        let users = users.context("can't tell whether the archive is in use; --force deletes it anyway")?;
        ensure!(users.is_empty(), "the archive is used by {}; --force deletes it anyway", users.join(", "));
        Ok(())
    }
}

impl ArchiveCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Upload { file } => {
                let platform = context.platform_for_writing().await?;
                let id = transfer::upload(platform, &ArchiveFile::file(file)?).await?;
                say!("File successfully uploaded with ID: {id}");
            }
            Self::List(OutputFlag { format }) => {
                let storage = context.platform().await?.storage().await?;
                let ids = storage.list().await?;
                format.print(ids.clone().into(), || {
                    say!("ARCHIVES");
                    for id in &ids {
                        say!("{id}");
                    }
                })?;
            }
            Self::Download { archive, output } => {
                let platform = context.platform().await?;
                let stored = Archive::from_url(&archive.url()?, "");
                let file = output.unwrap_or_else(|| archive.id.into());
                transfer::download(platform, &stored, Some(&file)).await?;
                say!("File download complete. File name: {}", file.display());
            }
            Self::GetUrl(archive) => {
                let storage = context.platform().await?.storage().await?;
                storage.check(&archive.id).await?;
                say!("URL: {}", archive.url()?);
            }
            Self::Delete { archive, force } => {
                let platform = context.platform_for_writing().await?;
                if !force {
                    archive.refuse_if_in_use(platform).await?;
                }
                platform.storage().await?.delete(&archive.id).await?;
                say!("Deleted archive with id: {}", archive.id);
            }
        }
        Ok(())
    }
}
