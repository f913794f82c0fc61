//! Describes the process backend's hosts as pods with Fission's labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use fissile_executor::process::{HostInfo, Phase, Processes};
use fissile_resources::{Environment, Function, Resource};
use futures_util::stream::BoxStream;

use super::pods::{LocalPod, PodSource};
use crate::logs::{self, LogLine, LogOptions};

pub(crate) struct ProcessPods {
    backend: Arc<Processes>,
}

impl ProcessPods {
    pub(crate) fn new(backend: Arc<Processes>) -> Self {
        Self { backend }
    }
}

#[async_trait]
impl PodSource for ProcessPods {
    async fn list(&self) -> Vec<LocalPod> {
        self.backend.hosts().iter().map(local_pod).collect()
    }

    async fn logs(
        &self,
        namespace: &str,
        name: &str,
        options: LogOptions,
    ) -> Option<BoxStream<'static, LogLine>> {
        let is_requested =
            |host: &HostInfo| host.name == name && *host.environment.name.namespace == *namespace;
        let host = self.backend.hosts().into_iter().find(is_requested)?;
        Some(logs::read_lines(host.output, options))
    }
}

fn local_pod(host: &HostInfo) -> LocalPod {
    let environment = &*host.environment.resource;
    LocalPod {
        namespace: environment.namespace().to_owned(),
        name: host.name.clone(),
        labels: labels(host),
        container: environment.name().to_owned(),
        image: environment.spec.runtime.image.clone(),
        started: host.since,
        ready: host.phase == Phase::Ready,
        exited: matches!(host.phase, Phase::Stopped | Phase::Failed),
    }
}

fn labels(host: &HostInfo) -> BTreeMap<String, String> {
    let environment = &*host.environment.resource;
    let mut labels = environment.metadata.labels.clone().unwrap_or_default();
    let mut set = |key: &str, value: &str| {
        labels.insert(key.to_owned(), value.to_owned());
    };

    set("environmentName", environment.name());
    set("environmentNamespace", environment.namespace());
    set("environmentUid", environment.uid());
    if host.environment.shared {
        set(Environment::SHARED, "true");
    }
    if host.environment.sandboxed {
        set(Environment::SANDBOXED, "true");
    }

    // In Fission a "managed" pod is one that is still in its environment's pool.
    match &host.workload {
        None => {
            set("managed", "true");
            set("executorType", "poolmgr");
        }
        Some(workload) => {
            let function = &*workload.function;
            set("managed", "false");
            set("executorType", function.spec.executor().as_str());
            set("functionName", function.name());
            set("functionNamespace", function.namespace());
            set("functionUid", function.uid());
            set("fission.io/function-generation", &function.generation().to_string());
            if let Some(version) = workload.name.qualifier() {
                set(Function::VERSION_LABEL, version);
            }
            if host.phase == Phase::Ready {
                set("fission.io/served", "true");
            }
        }
    }
    labels
}
