//! `fissile deploy`, which takes a project from its folder to a URL.
//!
//! `flags.rs` has what the user says, and `record.rs` what the last deploy assumed. `plan.rs` joins those
//! with the recognized project, and edits the objects. `write.rs` does that on a platform, with an
//! environment from `environment.rs` and the route of `route.rs`, and `spec.rs` does it in a spec directory.
//! `images.rs` names the runtime's images, `report.rs` tells the user what was assumed, and `url.rs` says
//! where the code is served.

mod environment;
mod flags;
mod images;
mod plan;
mod record;
mod report;
mod route;
mod spec;
#[cfg(test)]
mod tests;
mod url;
mod write;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

pub(super) use self::{
    flags::ProjectFlags,
    url::public_url,
    write::{Deployer, Deployment},
};
use crate::{platform::Context, project::ProjectFiles};

const EXAMPLES: &str = "\
Examples:
  fissile deploy
  fissile deploy api --prefix /v1 --env-from-secret database
  fissile deploy --entrypoint shop.main:app --host shop.example.com
  fissile deploy --command 'ruby server.rb'
  fissile deploy --spec";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct DeployFlags {
    /// Write or update the project's specs instead of deploying it
    #[arg(long)]
    spec: bool,
    /// The spec directory, for --spec [default: specs, in the project]
    #[arg(long = "specdir", value_name = "DIR", requires = "spec")]
    spec_directory: Option<PathBuf>,
    #[command(flatten)]
    project: ProjectFlags,
}

impl DeployFlags {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let files = ProjectFiles::scan(&self.project.path)?;
        if self.spec {
            let directory = self.spec_directory.unwrap_or_else(|| files.root().join("specs"));
            return spec::save(context, &self.project, &files, &directory).await;
        }

        let platform = context.platform_for_writing().await?;
        let mut deployer = Deployer::new(platform, &self.project, &files)?;
        let deployment = deployer.write(&files).await?;
        if !deployment.is_idle {
            deployment.wait(platform, |line| note!("{line}")).await?;
        }
        let routing = deployer.finish(&deployment).await?;

        let name = deployer.name();
        if deployment.is_idle {
            note!("Nothing has changed: function '{name}' has this code already");
        } else if routing.warnings.is_empty() {
            note!("Function '{name}' is live");
        } else {
            note!("Function '{name}' is deployed");
        }
        for warning in &routing.warnings {
            warn!("{warning}");
        }
        if let Some(url) = public_url(platform, name, routing.route.as_ref()).await? {
            say!("{url}");
        }
        Ok(())
    }
}
