//! Names the images of a project's environment.

use anyhow::{Context, Result, ensure};
use fissile_environments::Runtime;
use fissile_resources::{Environment, Resource};

use super::plan::Plan;
use crate::{commands::environment::set_defaults, platform::Platform, project::Language};

/// Fissile's images are side by side, as `REGISTRY/fissile/NAME:TAG`.
const OWNER: &str = "fissile/";
const DAEMON_REPOSITORY: &str = "fissile/fissile";

pub(super) struct Images {
    pub(super) runtime: String,
    /// Empty if the project's language has none.
    pub(super) builder: String,
}

impl Images {
    /// Those of the flags, and Fissile's own for the rest. Without a `cluster`, they are for one machine.
    pub(super) async fn choose(plan: &Plan<'_>, cluster: Option<&Platform>) -> Result<Self> {
        let Plan { flags, recipe, .. } = plan;
        let needs_interpreter =
            recipe.runtime == Runtime::Server && matches!(recipe.language, Language::Python | Language::Node);
        ensure!(
            cluster.is_none() || flags.image.is_some() || !needs_interpreter,
            "the stock server image has no {}; build server-env.Dockerfile on a base that has, and give --image",
            recipe.language
        );

        // The environment gets a builder before it needs one, so that it needn't be changed later.
        let own_builder = matches!(recipe.runtime, Runtime::Python | Runtime::Node).then_some(recipe.runtime);
        let builder = recipe.builder.or(own_builder.filter(|_| flags.image.is_none()));
        let runtime = match &flags.image {
            Some(image) => image.clone(),
            None => stock_image(cluster, recipe.runtime, "env").await?,
        };
        let builder = match (&flags.builder, builder) {
            (Some(image), _) => image.clone(),
            (None, Some(builder)) => stock_image(cluster, builder, "builder").await?,
            (None, None) => String::new(),
        };
        Ok(Self { runtime, builder })
    }

    pub(super) fn new_environment(&self, namespace: Option<String>, name: &str) -> Environment {
        let mut environment = Environment::named("", name);
        environment.metadata.namespace = namespace;
        environment.spec.version = 3;
        set_defaults(&mut environment.spec);
        environment.spec.runtime.image.clone_from(&self.runtime);
        set_builder(&mut environment, &self.builder);
        environment
    }
}

pub(super) fn set_builder(environment: &mut Environment, image: &str) {
    let builder = &mut environment.spec.builder;
    builder.image = image.to_owned();
    if builder.command.is_empty() && !image.is_empty() {
        builder.command = "build".into();
    }
}

/// Whether an image is one of Fissile's. Fission's images serve no applications.
pub(super) fn is_fissiles(image: &str) -> bool {
    let without_digest = image.split('@').next().unwrap_or(image);
    without_digest.rsplit('/').nth(1) == Some(OWNER.trim_end_matches('/'))
}

async fn stock_image(cluster: Option<&Platform>, runtime: Runtime, role: &str) -> Result<String> {
    const ADVICE: &str =
        "can't tell where the cluster gets Fissile's images; give --env, or --image and --builder";

    let repository = format!("{}-{role}", runtime.name());
    let Some(cluster) = cluster else { return Ok(format!("{OWNER}{repository}")) };
    let daemon_image = cluster.daemon_image().await.context(ADVICE)?;
    sibling_image(&daemon_image, &repository)
        .with_context(|| format!("{ADVICE} (its daemon is {daemon_image})"))
}

/// The image of the same registry and tag as the daemon's.
fn sibling_image(daemon_image: &str, repository: &str) -> Option<String> {
    let without_digest = daemon_image.split('@').next()?;
    let (registry, tag) = without_digest.rsplit_once(DAEMON_REPOSITORY)?;
    let is_whole_name = (registry.is_empty() || registry.ends_with('/')) && tag.starts_with(':');
    is_whole_name.then(|| format!("{registry}{OWNER}{repository}{tag}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_comes_from_the_daemons_registry_and_tag() {
        for (daemon, expected) in [
            ("localhost/fissile/fissile:test", Some("localhost/fissile/node-env:test")),
            (
                "hub.test:5000/a/fissile/fissile:0.1.0@sha256:0a",
                Some("hub.test:5000/a/fissile/node-env:0.1.0"),
            ),
            ("hub.test/fissile/fissile@sha256:0a", None),
            ("hub.test/my-fissile/fissile:1", None),
            ("hub.test/platform:1", None),
        ] {
            assert_eq!(sibling_image(daemon, "node-env").as_deref(), expected, "{daemon}");
        }
        assert!(is_fissiles("localhost/fissile/node-env:test"));
        assert!(!is_fissiles("ghcr.io/fission/node-env"));
    }
}
