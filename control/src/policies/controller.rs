//! Keeps the feed's policies in step with the store's, and with the secrets that hold their keys.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fissile_egress::EgressRules;
use fissile_executor::Name;
use fissile_feed_log::{FeedLog, Publication};
use fissile_protocol::feed::{self, change::Kind};
use fissile_resources::{AccessPolicy, Error, Event, Query, Resource, Secret, Store};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::translate::{PolicyStatus, to_message};

const RETRY_DELAY: Duration = Duration::from_secs(1);

struct PolicyController {
    store: Store,
    feed: FeedLog,
    egress: EgressRules,
    statuses: mpsc::UnboundedSender<PolicyStatus>,
    policies: HashMap<Name, KnownPolicy>,
    /// The policies whose messages may be out of date.
    dirty: BTreeSet<Name>,
}

struct KnownPolicy {
    object: Arc<AccessPolicy>,
    /// The secret with its keys.
    secret: Option<Name>,
    /// What routers have.
    published: Option<feed::Policy>,
    last_status: Option<PolicyStatus>,
}

/// Reads the store, and publishes its policies to `feed`. The future follows the store from then on.
pub(crate) async fn load(
    store: &Store,
    feed: FeedLog,
    egress: EgressRules,
    statuses: mpsc::UnboundedSender<PolicyStatus>,
) -> impl Future<Output = ()> + use<> {
    let mut controller = PolicyController {
        store: store.clone(),
        feed,
        egress,
        statuses,
        policies: HashMap::new(),
        dirty: BTreeSet::new(),
    };
    let mut policy_events = store.subscribe::<AccessPolicy>();

    // A router would drop the policies that a new leader's first snapshot lacks. A cluster that lacks the CRD
    // gives no listing until someone installs it.
    let probe = store.raw().list(AccessPolicy::KIND, &Query::all().metadata_only()).await;
    if !probe.is_err_and(|error| error.is_missing_kind())
        && let Some(listing) = policy_events.next().await
    {
        controller.on_policy_event(listing);
        controller.publish_dirty().await;
    }
    controller.run(policy_events)
}

impl PolicyController {
    async fn run(mut self, mut policy_events: BoxStream<'static, Event<Arc<AccessPolicy>>>) {
        let mut secret_events = stream::pending().boxed();
        let mut watches_secrets = false;
        let mut retry_at = Instant::now() + RETRY_DELAY;
        loop {
            // A cluster may have many secrets, so they are watched only once a policy needs one. The watch begins
            // with a listing, which covers any change since the secret was read.
            if !watches_secrets && self.policies.values().any(|policy| policy.secret.is_some()) {
                let name_of = |secret: Secret| Name::of(&secret);
                secret_events = self.store.watch_map(Query::all().metadata_only(), name_of);
                watches_secrets = true;
            }

            tokio::select! {
                Some(event) = policy_events.next() => self.on_policy_event(event),
                Some(event) = secret_events.next() => self.on_secret_event(&event),
                () = sleep_until(retry_at), if !self.dirty.is_empty() => {}
            }
            self.publish_dirty().await;
            retry_at = Instant::now() + RETRY_DELAY;
        }
    }

    fn on_policy_event(&mut self, event: Event<Arc<AccessPolicy>>) {
        match event {
            Event::Applied(policy) => self.put(policy),
            Event::Deleted(policy) => self.remove(&Name::of(&*policy)),
            Event::Listed(policies) => {
                let listed: BTreeSet<_> = policies.iter().map(|policy| Name::of(&**policy)).collect();
                let gone: Vec<_> =
                    self.policies.keys().filter(|name| !listed.contains(name)).cloned().collect();
                for name in &gone {
                    self.remove(name);
                }
                for policy in policies {
                    self.put(policy);
                }
            }
        }
    }

    fn put(&mut self, object: Arc<AccessPolicy>) {
        let name = Name::of(&*object);
        let secret = object.spec.api_keys.as_ref().map(|keys| name.sibling(&keys.secret));
        let Some(known) = self.policies.get_mut(&name) else {
            self.policies
                .insert(name.clone(), KnownPolicy { object, secret, published: None, last_status: None });
            self.dirty.insert(name);
            return;
        };
        if known.object.uid() != object.uid() || known.object.generation() != object.generation() {
            known.object = object;
            known.secret = secret;
            self.dirty.insert(name);
        }
    }

    fn remove(&mut self, name: &Name) {
        self.dirty.remove(name);
        if self.policies.remove(name).is_some_and(|known| known.published.is_some()) {
            self.feed.publish(vec![publication(name, None)], None);
        }
    }

    fn on_secret_event(&mut self, event: &Event<Name>) {
        let is_affected = |secret: &Name| match event {
            Event::Listed(_) => true,
            Event::Applied(changed) | Event::Deleted(changed) => changed == secret,
        };
        let users =
            self.policies.iter().filter(|(_, policy)| policy.secret.as_ref().is_some_and(is_affected));
        self.dirty.extend(users.map(|(name, _)| name.clone()));
    }

    /// A policy whose secret can't be read stays as routers have it, and stays dirty.
    async fn publish_dirty(&mut self) {
        for name in std::mem::take(&mut self.dirty) {
            if let Err(error) = self.publish(&name).await {
                tracing::warn!(policy = %name, "can't read the secret with a policy's keys: {error}");
                self.dirty.insert(name);
            }
        }
    }

    async fn publish(&mut self, name: &Name) -> Result<(), Error> {
        let Some(known) = self.policies.get_mut(name) else { return Ok(()) };
        let secret = match &known.secret {
            Some(secret) => self.store.find::<Secret>(&secret.namespace, &secret.name).await?,
            None => None,
        };

        let mut status = PolicyStatus {
            policy: name.clone(),
            uid: known.object.uid().to_owned(),
            generation: known.object.generation(),
            fault: None,
            key_warnings: Vec::new(),
        };
        let mut message = None;
        match to_message(&known.object, secret.as_ref(), &self.egress) {
            Ok((valid, key_warnings)) => {
                message = Some(valid);
                status.key_warnings = key_warnings;
            }
            Err(fault) => status.fault = Some(fault),
        }

        if known.published != message {
            known.published.clone_from(&message);
            self.feed.publish(vec![publication(name, message)], None);
        }
        if known.last_status.as_ref() != Some(&status) {
            known.last_status = Some(status.clone());
            _ = self.statuses.send(status);
        }
        Ok(())
    }
}

fn publication(name: &Name, message: Option<feed::Policy>) -> Publication {
    let change = message.map_or_else(|| Kind::RemovePolicy(name.to_string()), Kind::PutPolicy);
    Publication::logged(name.namespace.clone(), name.name.clone(), change)
}
