//! `fissile database`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use fissile_control::home::Home;

use crate::platform::Context;

const EXAMPLES: &str = "\
Example:
  export FISSILE_DATABASE_URL=postgres://fissile:PASSWORD@localhost/fissile
  fissile database import
  fissile up";

#[derive(Subcommand)]
pub(crate) enum DatabaseCommand {
    /// Move a stopped platform's calls, topics and state from FISSILE_HOME to an empty PostgreSQL database
    #[command(after_help = EXAMPLES)]
    Import {
        /// The database, as postgres://USER:PASSWORD@HOST/DATABASE
        // clap would repeat a value that it can't parse, password and all, so this is parsed later.
        #[arg(required_unless_present = "database_url")]
        url: Option<String>,
        /// The database, if no URL is given as an argument
        #[arg(long, value_name = "URL", env = "FISSILE_DATABASE_URL", hide_env_values = true)]
        database_url: Option<String>,
    },
}

impl DatabaseCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self::Import { url, database_url } = self;
        let database_url = url.or(database_url).unwrap_or_default();
        ensure!(
            !context.names_cluster(),
            "this command reads the files in FISSILE_HOME, and takes no --kube-context"
        );
        let home = Home::locate()?;
        ensure!(!home.is_running(), "the local platform in {:?} is running; stop it first", home.path());

        fissile_storage::install_crypto();
        say!("{}", fissile_control::move_durable_work(&home, &database_url).await?);
        Ok(())
    }
}
