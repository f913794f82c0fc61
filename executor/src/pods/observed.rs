//! A group's Deployment, Service and autoscaler as the API server last showed them, and whether they
//! have drifted from what we wrote.

use std::borrow::Cow;
use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Service;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::desired::{DesiredGroup, Manifest};
use crate::Fingerprint;

/// An object from the API server, with a digest of the parts that we set.
///
/// The digest is taken from the JSON while it is decoded. So it also covers the fields that our version
/// of `k8s-openapi` drops, and an edit to one of those counts as drift. It is never stored.
#[derive(Clone, Debug)]
pub(super) struct Observed<K> {
    pub(super) object: K,
    pub(super) fingerprint: Fingerprint,
}

impl<'de, K: GroupKind> Deserialize<'de> for Observed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        let fingerprint = fingerprint(&json);
        let mut object = K::deserialize(json).map_err(D::Error::custom)?;
        // These are large, and nothing here reads them.
        object.meta_mut().managed_fields = None;
        Ok(Self { object, fingerprint })
    }
}

/// Leaves out the replicas, which an autoscaler may change.
fn fingerprint(object: &Value) -> Fingerprint {
    let mut spec = object["spec"].clone();
    if let Some(spec) = spec.as_object_mut() {
        spec.remove("replicas");
    }

    let metadata = &object["metadata"];
    let mut parts = json!([metadata["labels"], metadata["ownerReferences"], spec]);
    parts.sort_all_objects();
    Fingerprint::of([parts.to_string()])
}

/// Lets `kube::Api` and `kube::runtime` use it in the place of `K`.
impl<K: GroupKind> Resource for Observed<K> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(dynamic_type: &()) -> Cow<'_, str> {
        K::kind(dynamic_type)
    }

    fn group(dynamic_type: &()) -> Cow<'_, str> {
        K::group(dynamic_type)
    }

    fn version(dynamic_type: &()) -> Cow<'_, str> {
        K::version(dynamic_type)
    }

    fn plural(dynamic_type: &()) -> Cow<'_, str> {
        K::plural(dynamic_type)
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.meta_mut()
    }
}

/// What is known of one of a group's objects.
#[derive(Default)]
pub(super) struct TrackedObject<K> {
    /// `None` if it doesn't exist.
    pub(super) latest: Option<Observed<K>>,
    /// The fingerprint in the reply to our last write, or `None` if a write is due. The manifest itself
    /// can't be compared with the object, because the API server fills in defaults.
    pub(super) written: Option<Fingerprint>,
}

impl<K: GroupKind> TrackedObject<K> {
    pub(super) fn get(&self) -> Option<&K> {
        self.latest.as_ref().map(|latest| &latest.object)
    }

    /// The replies to our writes race with the watch, so the later resource version wins.
    pub(super) fn observe(&mut self, observed: Observed<K>) {
        let is_stale = self.get().is_some_and(|known| version(known) > version(&observed.object));
        if !is_stale {
            self.latest = Some(observed);
        }
    }

    pub(super) fn needs_write(&self) -> bool {
        match &self.latest {
            Some(latest) => self.written != Some(latest.fingerprint),
            None => true,
        }
    }
}

fn version(object: &impl Resource) -> Option<u128> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

#[derive(Default)]
pub(super) struct GroupObjects {
    pub(super) deployment: TrackedObject<Deployment>,
    pub(super) service: TrackedObject<Service>,
    pub(super) autoscaler: TrackedObject<HorizontalPodAutoscaler>,
}

impl GroupObjects {
    pub(super) fn is_empty(&self) -> bool {
        self.deployment.latest.is_none() && self.service.latest.is_none() && self.autoscaler.latest.is_none()
    }
}

/// A kind of which a group has at most one object.
pub(super) trait GroupKind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// Whether all of a function's groups share one such object.
    const IS_SHARED: bool = false;

    fn tracked(objects: &mut GroupObjects) -> &mut TrackedObject<Self>;

    /// `None` if the group should have no such object.
    fn manifest(desired: &DesiredGroup) -> Option<&Manifest>;
}

impl GroupKind for Deployment {
    fn tracked(objects: &mut GroupObjects) -> &mut TrackedObject<Self> {
        &mut objects.deployment
    }

    fn manifest(desired: &DesiredGroup) -> Option<&Manifest> {
        Some(&desired.deployment)
    }
}

impl GroupKind for Service {
    const IS_SHARED: bool = true;

    fn tracked(objects: &mut GroupObjects) -> &mut TrackedObject<Self> {
        &mut objects.service
    }

    fn manifest(desired: &DesiredGroup) -> Option<&Manifest> {
        desired.service.as_ref()
    }
}

impl GroupKind for HorizontalPodAutoscaler {
    fn tracked(objects: &mut GroupObjects) -> &mut TrackedObject<Self> {
        &mut objects.autoscaler
    }

    fn manifest(desired: &DesiredGroup) -> Option<&Manifest> {
        desired.autoscaler.as_ref()
    }
}
