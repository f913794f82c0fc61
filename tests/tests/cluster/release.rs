//! The installed chart's release.

use std::process::Command;

use fissile_tests::{Cluster, Output};

use crate::availability::settled;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/fissile");

/// Changes the installed chart's values. Dropping it puts the first ones back.
pub(crate) struct Release {
    first_revision: String,
}

impl Release {
    pub(crate) async fn current() -> Self {
        let status = helm(&["status", "fissile", "-o", "json"]).await;
        Self {
            first_revision: serde_json::from_str::<serde_json::Value>(&status).unwrap()["version"]
                .to_string(),
        }
    }

    pub(crate) async fn set(&self, cluster: &Cluster, values: &str) {
        helm(&["upgrade", "fissile", CHART, "--reuse-values", "--force-conflicts", "--set", values]).await;
        settled(cluster, "control").await;
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let rollback =
            ["rollback", "fissile", &self.first_revision, "-n", "fission", "--force-conflicts", "--wait"];
        let output = Command::new("helm").args(rollback).output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{output:?}");
    }
}

async fn helm(arguments: &[&str]) -> String {
    let mut command = Command::new("helm");
    command.args(arguments).args(["-n", "fission"]);
    let output = Output::of(command).await;
    assert!(output.status.success(), "{output:#?}");
    output.stdout
}
