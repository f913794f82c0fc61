//! The flags of durable work, and the store that they choose.

use std::time::Duration;

use fissile_durable::{Clock, Store};
use fissile_work::{Settings, Work};

use super::location::{open_database, open_file};
use crate::error::Error;
use crate::flag_values::positive_duration;
use crate::home::Home;

/// Where asynchronous calls, topics and state are kept, and how much of them.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct WorkOptions {
    /// The PostgreSQL database for asynchronous calls, topics and state, as
    /// postgres://USER:PASSWORD@HOST/DATABASE [default: a file in FISSILE_HOME]
    // clap would repeat a value that it can't parse, password and all, so this is parsed later.
    #[arg(long, value_name = "URL", env = "FISSILE_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,
    /// Take the database over from the platform with this id, which this one replaces; or with `empty`, use
    /// an empty database in place of the earlier one
    #[arg(long, value_name = "ID", env = "FISSILE_ADOPT_DATABASE")]
    pub adopt_database: Option<String>,
    /// What each namespace may keep in queues, and again in topics, and again in state [default: 2048]
    #[arg(long, value_name = "MIB", env = "FISSILE_DURABLE_QUOTA")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub durable_quota: Option<u32>,
    /// How long the status and the result of an asynchronous call are kept [default: 24h]
    #[arg(long, value_name = "DURATION", env = "FISSILE_RESULT_RETENTION", value_parser = positive_duration)]
    pub result_retention: Option<Duration>,
}

impl WorkOptions {
    /// Opens the database if one is named, and else the file in `home`.
    pub(crate) async fn open(
        &self,
        home: &Home,
        resources: &fissile_resources::Store,
    ) -> Result<Work, Error> {
        let store = match &self.database_url {
            Some(url) => open_database(home, url, self.adopt_database.as_deref(), resources).await?,
            None => open_file(home)?,
        };
        Ok(Work::new(store, resources.clone(), self.settings()))
    }

    /// For a daemon that has no lasting place. Triggers queue their calls in memory, and the API refuses work.
    pub(crate) fn open_in_memory(&self, resources: &fissile_resources::Store) -> Result<Work, Error> {
        let mut settings = self.settings();
        settings.refuses_work = true;
        Ok(Work::new(Store::in_memory(Clock::system())?, resources.clone(), settings))
    }

    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        if let Some(mebibytes) = self.durable_quota {
            settings.namespace_quota_bytes = u64::from(mebibytes) << 20;
        }
        settings.result_retention = self.result_retention.unwrap_or(settings.result_retention);
        settings
    }
}
