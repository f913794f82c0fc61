//! Has an organisation's own service approve or refuse each write, as a validating webhook does in Kubernetes.
//!
//! It wraps the store that the API writes to, so no path can pass it by. The daemon's own writes don't come here.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::StatusCode;
use fissile_invoke::error_chain;
use fissile_resources::store::{Backend, Changes, Deletion, Listing, Mode};
use fissile_resources::{Error, Kind, Query, Store};
use reqwest::{Certificate, Client, Url, redirect};
use serde::Deserialize;
use serde_json::{Value, json};

use super::authentication::User;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// The service that reviews writes to the local API.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct AdmissionOptions {
    /// Have this service approve each write to the API, by a Kubernetes AdmissionReview
    #[arg(long, value_name = "URL", env = "FISSILE_ADMISSION_URL", hide_env_values = true)]
    pub admission_url: Option<Url>,
    /// The PEM certificates to trust for that service [default: the system's]
    #[arg(long, value_name = "FILE", env = "FISSILE_ADMISSION_CA", requires = "admission_url")]
    pub admission_ca: Option<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct AdmissionService {
    client: Client,
    url: Url,
}

/// One user's view of the store.
struct ReviewedWrites {
    store: Store,
    service: AdmissionService,
    user: User,
}

/// A write that has yet to be made.
struct Write<'a> {
    kind: Kind,
    operation: &'static str,
    subresource: Option<&'static str>,
    new: Option<&'a Value>,
    old: Option<&'a Value>,
    mode: Mode,
}

#[derive(Deserialize)]
struct Review {
    response: Verdict,
}

#[derive(Deserialize)]
struct Verdict {
    uid: String,
    allowed: bool,
    #[serde(default)]
    status: Value,
    patch: Option<String>,
}

impl AdmissionService {
    /// `None` if there is to be none.
    pub(crate) fn new(options: &AdmissionOptions) -> Result<Option<Self>, String> {
        let Some(url) = options.admission_url.clone() else { return Ok(None) };
        if !matches!(url.scheme(), "http" | "https") {
            return Err("it must be an http or https URL".into());
        }
        let mut builder = fissile_storage::http_client().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if let Some(path) = &options.admission_ca {
            let pem =
                std::fs::read(path).map_err(|error| format!("can't read {}: {error}", path.display()))?;
            let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
            builder =
                builder.tls_certs_only(certificates.ok_or(format!("{} has no certificate", path.display()))?);
        }
        Ok(Some(Self { client: builder.build().map_err(|error| error_chain(&error))?, url }))
    }

    /// A store whose writes are reviewed as this user's.
    pub(super) fn guard(&self, store: &Store, user: &User) -> Store {
        Store::new(Arc::new(ReviewedWrites {
            store: store.clone(),
            service: self.clone(),
            user: user.clone(),
        }))
    }

    async fn ask(&self, request: &Value) -> Result<Verdict, String> {
        let describe = |error: reqwest::Error| error_chain(&error.without_url());
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let sent = self.client.post(self.url.clone()).json(&review).send().await;
        let mut response = sent.and_then(reqwest::Response::error_for_status).map_err(describe)?;

        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err("its answer is too long".into());
            }
        }
        let Review { response: verdict } = serde_json::from_slice(&body)
            .map_err(|error| format!("its answer is no AdmissionReview: {error}"))?;
        if request["uid"] != verdict.uid {
            return Err("its answer has another uid".into());
        }
        if verdict.patch.as_ref().is_some_and(|patch| !patch.is_empty()) {
            return Err("it may approve or refuse a write, but not change it".into());
        }
        Ok(verdict)
    }
}

impl ReviewedWrites {
    /// A service that gives no verdict has not approved.
    async fn review(&self, write: Write<'_>) -> Result<(), Error> {
        let verdict = self.service.ask(&self.request_for(&write)).await;
        let verdict = verdict.map_err(|cause| Error::Refused {
            status: StatusCode::INTERNAL_SERVER_ERROR.as_u16(),
            message: format!("nothing was written, because the admission service gave no verdict: {cause}"),
        })?;
        if verdict.allowed {
            return Ok(());
        }
        // The service's own code is not used, because clients act on some, as by retrying a 409.
        let cause = verdict.status["message"].as_str().unwrap_or("it gave no reason");
        let message = format!("the admission service denied the request: {cause}");
        Err(Error::Refused { status: StatusCode::FORBIDDEN.as_u16(), message })
    }

    fn request_for(&self, write: &Write<'_>) -> Value {
        let group = write.kind.group();
        let kind = json!({"group": group, "version": "v1", "kind": write.kind.name});
        let resource = json!({"group": group, "version": "v1", "resource": write.kind.plural});
        let metadata = &write.new.or(write.old).unwrap_or(&Value::Null)["metadata"];
        let user = match &self.user {
            User::Owner => json!({"username": "owner", "groups": ["system:masters", "system:authenticated"]}),
            User::Named(token) => {
                json!({"username": format!("token:{}", token.name), "groups": ["system:authenticated"]})
            }
        };

        let mut request = json!({
            "uid": uuid::Uuid::new_v4().to_string(),
            "kind": kind,
            "resource": resource,
            "requestKind": kind,
            "requestResource": resource,
            "name": metadata["name"].as_str().unwrap_or_default(),
            "operation": write.operation,
            "userInfo": user,
            "object": write.new,
            "oldObject": write.old,
            "dryRun": write.mode == Mode::DryRun,
        });
        if write.kind.is_namespaced() {
            request["namespace"] = metadata["namespace"].clone();
        }
        if let Some(subresource) = write.subresource {
            request["subResource"] = subresource.into();
        }
        request
    }

    /// `new` is the object as it would be stored.
    async fn review_update(
        &self,
        kind: Kind,
        new: &Value,
        subresource: Option<&'static str>,
        mode: Mode,
    ) -> Result<(), Error> {
        let text = |key| new["metadata"][key].as_str().unwrap_or_default();
        let old = self.get(kind, text("namespace"), text("name")).await?;
        self.review(Write { kind, operation: "UPDATE", subresource, new: Some(new), old: Some(&old), mode })
            .await
    }
}

/// Each write is tried without effect first. So the service is asked only about one that could succeed, and is shown
/// the object as it would be stored, with a Secret's `stringData` in its `data`.
#[async_trait]
impl Backend for ReviewedWrites {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        self.store.raw().get(kind, namespace, name).await
    }

    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        self.store.raw().list(kind, query).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        self.store.raw().watch(kind, query, after).await
    }

    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        let new = self.store.raw().create(kind, object, Mode::DryRun).await?;
        self.review(Write { kind, operation: "CREATE", subresource: None, new: Some(&new), old: None, mode })
            .await?;
        self.store.raw().create(kind, new, mode).await
    }

    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        let new = self.store.raw().replace(kind, object.clone(), Mode::DryRun).await?;
        self.review_update(kind, &new, None, mode).await?;
        self.store.raw().replace(kind, object, mode).await
    }

    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        let new = self.store.raw().replace_status(kind, object.clone(), Mode::DryRun).await?;
        self.review_update(kind, &new, Some("status"), mode).await?;
        self.store.raw().replace_status(kind, object, mode).await
    }

    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error> {
        let old = self.get(kind, namespace, name).await?;
        let mode = options.mode;
        self.review(Write { kind, operation: "DELETE", subresource: None, new: None, old: Some(&old), mode })
            .await?;

        // Another object may take the name during the review.
        let uid = options.uid.clone().or_else(|| old["metadata"]["uid"].as_str().map(str::to_owned));
        self.store.raw().delete(kind, namespace, name, &Deletion { uid, ..options.clone() }).await
    }
}
