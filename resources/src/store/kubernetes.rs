//! The store behind a Kubernetes API. It serves any kind, so its objects are `kube`'s dynamic ones.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, ObjectList, PostParams, Preconditions,
        WatchEvent, WatchParams,
    },
    core::Status,
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::backend::{Backend, Change, Changes, Deletion, Listing, Mode, ObjectText};
use crate::{
    Error, Fault, Faults, Kind, Query,
    resource::{decode, encode, meta_text, namespace_of},
};

const CRD: Kind =
    Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
const PAGE_SIZE: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The server is asked to end each watch after this long, so longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

pub(super) struct Kubernetes {
    client: kube::Client,
}

impl Kubernetes {
    pub(super) fn new(client: kube::Client) -> Self {
        Self { client }
    }

    /// The API of a kind in one namespace, or in all.
    fn api(&self, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource = ApiResource {
            group: kind.group().into(),
            version: kind.version().into(),
            api_version: kind.api_version.into(),
            kind: kind.name.into(),
            plural: kind.plural.into(),
        };
        match namespace.filter(|_| kind.is_namespaced()) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }

    async fn list_in_pages<T: From<Value>>(&self, kind: Kind, query: &Query) -> Result<Listing<T>, Error> {
        let api = self.api(kind, query.namespace.as_deref());
        let mut params = ListParams {
            label_selector: non_empty(&query.labels),
            field_selector: non_empty(&query.fields),
            limit: Some(PAGE_SIZE),
            ..ListParams::default()
        };
        let mut listing = Listing { items: Vec::new(), resource_version: String::new() };
        loop {
            params.continue_token = if query.metadata_only {
                append_page(&mut listing, kind, send(kind, "", api.list_metadata(&params)).await?)
            } else {
                append_page(&mut listing, kind, send(kind, "", api.list(&params)).await?)
            };
            if params.continue_token.is_none() {
                return Ok(listing);
            }
        }
    }

    fn prepare_write(&self, kind: Kind, object: Value, mode: Mode) -> Result<WriteRequest, Error> {
        let name = meta_text(&object, "name").to_owned();
        let api = self.api(kind, Some(namespace_of(&object)));
        let object = decode(&with_type(kind, object)).map_err(|faults| faults.of(kind, &name))?;
        let params = PostParams { dry_run: mode == Mode::DryRun, ..PostParams::default() };
        Ok(WriteRequest { api, name, params, object })
    }
}

struct WriteRequest {
    api: Api<DynamicObject>,
    name: String,
    params: PostParams,
    object: DynamicObject,
}

#[async_trait]
impl Backend for Kubernetes {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        let api = self.api(kind, Some(namespace));
        Ok(encode(&send(kind, name, api.get(name)).await?))
    }

    /// The UID of the packages' CRD, whose deletion takes every package with it.
    async fn identity(&self) -> Result<String, Error> {
        let name = "packages.fission.io";
        let api = Api::<CustomResourceDefinition>::all(self.client.clone());
        let crd = send(CRD, name, api.get_metadata(name)).await?;
        crd.metadata.uid.ok_or_else(|| unreadable("the CRD has no UID"))
    }

    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        self.list_in_pages(kind, query).await
    }

    async fn list_as_text(&self, kind: Kind, query: &Query) -> Result<Listing<ObjectText>, Error> {
        self.list_in_pages(kind, query).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        let api = self.api(kind, query.namespace.as_deref());
        let params = WatchParams {
            label_selector: non_empty(&query.labels),
            field_selector: non_empty(&query.fields),
            timeout: Some(WATCH_SECONDS),
            ..WatchParams::default()
        };
        if query.metadata_only {
            Ok(changes(kind, send(kind, "", api.watch_metadata(&params, after)).await?))
        } else {
            Ok(changes(kind, send(kind, "", api.watch(&params, after)).await?))
        }
    }

    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        let WriteRequest { api, name, params, object } = self.prepare_write(kind, object, mode)?;
        Ok(encode(&send(kind, &name, api.create(&params, &object)).await?))
    }

    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        let WriteRequest { api, name, params, object } = self.prepare_write(kind, object, mode)?;
        Ok(encode(&send(kind, &name, api.replace(&name, &params, &object)).await?))
    }

    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        let WriteRequest { api, name, params, object } = self.prepare_write(kind, object, mode)?;
        Ok(encode(&send(kind, &name, api.replace_status(&name, &params, &object)).await?))
    }

    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error> {
        let preconditions =
            Preconditions { uid: options.uid.clone(), resource_version: options.resource_version.clone() };
        let params = DeleteParams {
            dry_run: options.mode == Mode::DryRun,
            preconditions: Some(preconditions),
            ..DeleteParams::default()
        };
        send(kind, name, self.api(kind, Some(namespace)).delete(name, &params)).await?;
        Ok(())
    }
}

/// Awaits a request about one object, or about all of a kind if `name` is empty.
async fn send<T>(kind: Kind, name: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match timeout(REQUEST_TIMEOUT, request).await {
        Ok(outcome) => outcome.map_err(|error| from_kube_error(kind, name, error)),
        Err(_) => Err(timed_out()),
    }
}

/// Returns the token for the next page, if there is one.
fn append_page<T: Clone + Serialize>(
    listing: &mut Listing<impl From<Value>>,
    kind: Kind,
    page: ObjectList<T>,
) -> Option<String> {
    listing.items.extend(page.items.iter().map(|item| with_type(kind, encode(item)).into()));
    listing.resource_version = page.metadata.resource_version.unwrap_or_default();
    page.metadata.continue_.filter(|token| !token.is_empty())
}

fn changes<T: Serialize + 'static>(
    kind: Kind,
    events: impl Stream<Item = kube::Result<WatchEvent<T>>> + Send + 'static,
) -> Changes {
    let changes = stream::try_unfold(events.boxed(), move |mut events| async move {
        let Some(event) = timeout(LONGEST_SILENCE, events.next()).await.map_err(|_| timed_out())? else {
            return Ok(None);
        };
        let as_json = |object: T| with_type(kind, encode(&object));
        let change = match event.map_err(|error| from_kube_error(kind, "", error))? {
            WatchEvent::Added(object) => Change::Added(as_json(object)),
            WatchEvent::Modified(object) => Change::Modified(as_json(object)),
            WatchEvent::Deleted(object) => Change::Deleted(as_json(object)),
            WatchEvent::Bookmark(bookmark) => {
                Change::Bookmark(json!({"metadata": {"resourceVersion": bookmark.metadata.resource_version}}))
            }
            WatchEvent::Error(status) => return Err(from_status(kind, "", *status)),
        };
        Ok(Some((change, events)))
    });
    changes.boxed()
}

/// Sets `apiVersion` and `kind`. Lists of core kinds leave them out of their items, and an object that is
/// only metadata has another kind.
fn with_type(kind: Kind, mut object: Value) -> Value {
    if object.is_object() {
        object["apiVersion"] = kind.api_version.into();
        object["kind"] = kind.name.into();
    }
    object
}

fn non_empty(text: &str) -> Option<String> {
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

fn from_kube_error(kind: Kind, name: &str, error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => from_status(kind, name, *status),
        // The client refuses a name that would address something else, such as `""` for the whole
        // collection. No object has such a name.
        kube::Error::BuildRequest(kube::core::request::Error::Validation(_)) => {
            Error::NotFound { kind, name: name.to_owned() }
        }
        kube::Error::SerdeError(cause) => unreadable(cause),
        kube::Error::ReadEvents(cause) => unreadable(cause),
        other => {
            let mut cause: &dyn std::error::Error = &other;
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            Error::Unavailable(format!("can't reach the API: {cause}"))
        }
    }
}

fn from_status(kind: Kind, name: &str, status: Status) -> Error {
    let name = name.to_owned();
    // A 404 names the object that is missing, which may be our namespace. If the CRD is missing, it names
    // none.
    let named = status.details.as_ref().filter(|details| !details.name.is_empty());
    let causes = status.details.as_ref().map_or(&[][..], |details| &details.causes);
    match status.code {
        404 if named.is_some_and(|details| details.kind == kind.plural) => Error::NotFound { kind, name },
        404 if named.is_none() => {
            let message = format!("the API doesn't serve {}; is Fissile installed there?", kind.plural);
            Error::Refused { status: 404, message }
        }
        409 if status.is_already_exists() => Error::AlreadyExists { kind, name },
        409 => Error::Conflict { kind, name },
        410 => Error::Expired,
        422 if !causes.is_empty() => {
            let faults = causes
                .iter()
                .map(|cause| Fault { field: cause.field.clone(), message: cause.message.clone() });
            Faults(faults.collect()).of(kind, &name)
        }
        429 | 500.. => Error::Unavailable(status.message),
        code => Error::Refused { status: code, message: status.message },
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("can't read the API's answer: {cause}"))
}

fn timed_out() -> Error {
    Error::Unavailable("the API did not answer in time".into())
}
