//! Reads a function as it is now, or as one of its versions has it.

use anyhow::Result;
use clap::Args;
use fissile_resources::{Function, FunctionVersion};

use crate::{
    objects::{self, aliases},
    platform::Platform,
};

#[derive(Args)]
pub(crate) struct SnapshotFlags {
    /// The function's name
    #[arg(long)]
    pub(super) name: String,
    /// Show this published version, such as 3 or resize-v3
    #[arg(long)]
    version: Option<String>,
}

impl SnapshotFlags {
    /// With a version, the function has the version's spec and no status.
    pub(super) async fn read(&self, platform: &Platform) -> Result<(Function, Option<FunctionVersion>)> {
        let name = &self.name;
        let mut function: Function = objects::read(platform, name).await?;
        let Some(text) = &self.version else { return Ok((function, None)) };

        let version = aliases::read_version(platform, name, text).await?;
        function.spec = version.spec.snapshot.clone();
        function.status = Default::default();
        if let Some(annotations) = &version.spec.annotations {
            function.set_setting_annotations(annotations);
        }
        Ok((function, Some(version)))
    }
}
