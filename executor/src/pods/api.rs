//! The backend's calls to the API server, other than watches. Each has a time limit, and only a few
//! run at once.

use std::fmt::Debug;
use std::time::Duration;

use fissile_resources::Kind;
use http::StatusCode;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams};
use kube::core::{ApiResource, DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::desired::Manifest;
use super::observed::{GroupKind, Observed};
use crate::Name;

/// Bounds the burst with which a new leader checks every group.
const MAX_CONCURRENT_CALLS: usize = 16;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error(transparent)]
    TimedOut(#[from] Elapsed),
    #[error(transparent)]
    Client(Box<kube::Error>),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { status: status.code, message: status.message },
            other => Self::Client(Box::new(other)),
        }
    }
}

impl ApiError {
    /// Whether the object itself is at fault, so that the same write would fail again.
    pub(super) fn is_permanent(&self) -> bool {
        let statuses = [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY];
        statuses.into_iter().any(|status| self.has_status(status))
    }

    fn has_status(&self, expected: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == expected)
    }
}

pub(super) struct ApiClient {
    client: kube::Client,
    permits: Semaphore,
}

impl ApiClient {
    pub(super) fn new(client: kube::Client) -> Self {
        Self { client, permits: Semaphore::new(MAX_CONCURRENT_CALLS) }
    }

    /// The metadata of an environment or a function. `None` if there is no such object.
    pub(super) async fn get_metadata(&self, kind: Kind, name: &Name) -> Result<Option<ObjectMeta>, ApiError> {
        let resource = ApiResource {
            group: kind.group().into(),
            version: kind.api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: kind.api_version.into(),
            kind: kind.name.into(),
            plural: kind.plural.into(),
        };
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &name.namespace, &resource);
        let object = self.call_if_found(api.get(&name.name)).await?;
        Ok(object.map(|object| object.metadata))
    }

    pub(super) async fn create<K: GroupKind>(
        &self,
        name: &Name,
        manifest: &Manifest,
    ) -> Result<Observed<K>, ApiError> {
        // `Api<K>` would send a `K`, which has no room for the fields of the manifest that it doesn't know.
        let resource = ApiResource::erase::<K>(&());
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &name.namespace, &resource);
        let created = self.call(api.create(&PostParams::default(), &manifest.to_object::<K>())).await?;
        Ok(serde_json::from_value(json!(created))?)
    }

    /// Succeeds too if there is a Secret of that name.
    pub(super) async fn create_secret(&self, namespace: &str, secret: &Secret) -> Result<(), ApiError> {
        let api = Api::<Secret>::namespaced(self.client.clone(), namespace);
        match self.call(api.create(&PostParams::default(), secret)).await {
            Err(error) if !error.has_status(StatusCode::CONFLICT) => Err(error),
            _ => Ok(()),
        }
    }

    /// Replaces an object's spec, labels and owners whole, since a merge would leave what someone has
    /// added by hand. `None` if there is no such object.
    pub(super) async fn overwrite<K: GroupKind>(
        &self,
        name: &Name,
        manifest: &Manifest,
    ) -> Result<Option<Observed<K>>, ApiError> {
        // In a JSON patch, `add` replaces a field that is already there.
        let operations = json!([
            {"op": "add", "path": "/spec", "value": manifest.spec},
            {"op": "add", "path": "/metadata/labels", "value": manifest.metadata.labels},
            {"op": "add", "path": "/metadata/ownerReferences", "value": manifest.metadata.owner_references},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations)?);
        let api = self.namespaced::<Observed<K>>(name);
        self.call_if_found(api.patch(&name.name, &PatchParams::default(), &patch)).await
    }

    /// `None` if there is no such object.
    pub(super) async fn merge_patch<K>(&self, name: &Name, patch: &Value) -> Result<Option<K>, ApiError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let api = self.namespaced::<K>(name);
        self.call_if_found(api.patch(&name.name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    /// Succeeds too if there is no such object.
    pub(super) async fn delete<K>(&self, name: &Name) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let api = self.namespaced::<K>(name);
        self.call_if_found(api.delete(&name.name, &DeleteParams::background())).await?;
        Ok(())
    }

    fn namespaced<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        name: &Name,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &name.namespace)
    }

    async fn call_if_found<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>, ApiError> {
        match self.call(request).await {
            Ok(reply) => Ok(Some(reply)),
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The wait for a permit doesn't count towards the time limit.
    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let _permit = self.permits.acquire().await;
        let reply = timeout(CALL_TIMEOUT, request).await?;
        Ok(reply?)
    }
}
