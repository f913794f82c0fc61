//! What a new leader makes of the pods that it finds.
//!
//! Labels are written after the fact, so they can't be relied on here. Each fetcher is asked instead.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::group::Role;
use super::load::Note;
use super::pod::Pod;
use super::{Cluster, Host};
use crate::fetcher::{self, Unload};
use crate::{HostId, Survivor};

const PARALLEL_QUESTIONS: usize = 256;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

enum Finding {
    /// It is generic or still starting, and is left to its Deployment.
    Unused,
    /// Its functions, by selector.
    Serving(Vec<(String, Note)>),
    HalfMade,
}

impl Cluster {
    pub(super) async fn adopt(&self) -> Vec<Survivor> {
        let mut pods = Vec::new();
        for (name, group) in &self.state().groups {
            pods.extend(group.members.values().map(|member| (name.clone(), member.pod.clone())));
        }
        let questions =
            pods.into_iter().map(|(group, pod)| async move { (self.examine(&pod).await, group, pod) });
        let findings: Vec<_> = stream::iter(questions).buffer_unordered(PARALLEL_QUESTIONS).collect().await;

        let (state, mut survivors) = (&mut *self.state(), Vec::new());
        for (finding, name, examined) in findings {
            let Some(group) = state.groups.get_mut(&name) else { continue };
            let Some(member) = group.members.get_mut(&examined.name) else { continue };
            let pod = &member.pod;
            match finding {
                Finding::Unused => continue,
                Finding::Serving(tenants) if pod.restarts == examined.restarts && !pod.ended => {
                    let (host, leaving) = (HostId::unique(), !pod.usable);
                    for (selector, note) in tenants {
                        let Ok(revision) = note.revision.parse() else { continue };
                        let (function, endpoint) =
                            (name.sibling(&note.function), pod.endpoint(&selector, note.http2));
                        survivors.push(Survivor { host, function, revision, endpoint });
                        let pending = !pod.detached && !note.detachment.is_null();
                        member.detachment = pending.then(|| (Instant::now(), note.detachment));
                    }
                    state.notices.iter().filter(|_| leaving).for_each(|notices| notices.host_leaving(host));
                    state.hosts.insert(host, Host { group: name.clone(), pod: pod.clone() });
                    member.role = Role::Held { host, leaving };
                }
                _ => {
                    tracing::info!(pod = %name.sibling(&pod.name), "removing a pod that can't be adopted");
                    member.role = Role::Retired(None);
                }
            }
            group.touch();
        }
        survivors
    }

    async fn examine(&self, pod: &Pod) -> Finding {
        let silent = if pod.detached || pod.terminating { Finding::HalfMade } else { Finding::Unused };
        let Some(fetcher) = self.fetcher(pod).filter(|_| !pod.ended) else {
            let Some(revision) = pod.revision.filter(|_| pod.usable) else { return silent };
            let (function, revision) = (pod.function.clone(), revision.to_string());
            let note = Note { function, revision, http2: pod.http2, ..Note::default() };
            return Finding::Serving(vec![(String::new(), note)]);
        };
        let ask = async {
            loop {
                match fetcher.state(false).await {
                    // Only a pod that should be serving is worth holding up the new leader for.
                    Err(fetcher::Error::Unreachable(_)) if pod.usable => sleep(RETRY_PAUSE).await,
                    answer => break answer,
                }
            }
        };
        let state = match timeout(ANSWER_TIMEOUT, ask).await {
            Ok(Ok(state)) if !state.tenants.is_empty() => state,
            _ => return silent,
        };
        let mut serving = Vec::new();
        for (selector, tenant) in state.tenants {
            match serde_json::from_value::<Note>(tenant.note) {
                Ok(note) if tenant.loaded && note.restarts == pod.restarts => serving.push((selector, note)),
                _ => _ = timeout(ANSWER_TIMEOUT, fetcher.unload(&Unload { selector, call: None })).await,
            }
        }
        if state.lost || serving.is_empty() { Finding::HalfMade } else { Finding::Serving(serving) }
    }
}
