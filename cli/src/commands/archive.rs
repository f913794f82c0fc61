//! `fissile archive`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use fissile_resources::Archive;
use fissile_storage::{Digest, Packed, archive_url};

use crate::{code, flags::Output, target::Context};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Upload a file. It is pruned unless a package refers to it within an hour
    #[command(after_help = "Example:\n  fissile archive upload --name app.zip")]
    Upload {
        /// The file
        #[arg(long, value_name = "FILE")]
        name: PathBuf,
    },
    /// List the ids of all archives
    List(Output),
    /// Download an archive
    Download {
        #[command(flatten)]
        archive: Id,
        /// The file to write [default: the id]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print the URL by which a package refers to an archive
    GetUrl(Id),
    /// Delete an archive
    Delete(Id),
}

#[derive(Args)]
pub(crate) struct Id {
    /// The archive's id
    #[arg(long)]
    id: String,
}

impl Id {
    fn url(&self) -> Result<String> {
        let digest = Digest::from_id(&self.id);
        digest
            .map(archive_url)
            .with_context(|| format!("{:?} is not an id; see `fissile archive list`", self.id))
    }
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let platform = context.platform().await?;
        match self {
            Self::Upload { name } => {
                let id = code::upload(context.writer().await?, &Packed::file(name)?).await?;
                say!("File successfully uploaded with ID: {id}");
            }
            Self::List(Output { format }) => {
                let ids = platform.storage().await?.list().await?;
                format.print(ids.clone().into(), || {
                    say!("ARCHIVES");
                    ids.iter().for_each(|id| say!("{id}"));
                })?;
            }
            Self::Download { archive, output } => {
                let stored = Archive::from_url(&archive.url()?, "");
                let file = output.unwrap_or_else(|| archive.id.into());
                code::download(platform, &stored, Some(&file)).await?;
                say!("File download complete. File name: {}", file.display());
            }
            Self::GetUrl(archive) => {
                platform.storage().await?.check(&archive.id).await?;
                say!("URL: {}", archive.url()?);
            }
            Self::Delete(Id { id }) => {
                context.writer().await?.storage().await?.delete(&id).await?;
                say!("Deleted archive with id: {id}");
            }
        }
        Ok(())
    }
}
