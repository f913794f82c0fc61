//! Puts the API's routes together, behind its token.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fissile_resources::Store;
use fissile_tasks::Health;

use super::admission::AdmissionService;
use super::authentication::{Authenticator, User, require_token};
use super::authorization::{check_archive, check_query, require_owner};
use super::compat::builtin::BuiltinObjects;
use super::compat::pods::PodSource;
use super::compat::storage_proxy::StorageProxy;
use super::compat::v2;
use super::error::ApiError;
use super::{discovery, dispatch};

/// What the API serves, and to whom.
#[derive(Clone)]
pub struct Api {
    store: Store,
    token: Arc<str>,
    admission: Option<AdmissionService>,
    builtin: BuiltinObjects,
    other_routes_behind_token: Router,
    health: Health,
}

impl Api {
    /// Serves `store` to the bearers of `token`, and a part of it to those of its [named tokens](super::NamedToken).
    pub fn new(store: Store, token: &str) -> Self {
        Self {
            store: store.clone(),
            token: token.into(),
            admission: None,
            builtin: BuiltinObjects { store, pods: None, internal_secret: None },
            other_routes_behind_token: Router::new(),
            health: Health::default(),
        }
    }

    /// Shows these hosts as Pods.
    #[must_use]
    pub fn pods(mut self, pods: Arc<dyn PodSource>) -> Self {
        self.builtin.pods = Some(pods);
        self
    }

    /// Shows the signing master as the Secret `fission/fission-internal-auth`, where clients look for it.
    #[must_use]
    pub fn internal_secret(mut self, master: &str) -> Self {
        self.builtin.internal_secret = Some(master.into());
        self
    }

    /// Has this service review each write.
    pub(crate) fn admission(mut self, service: Option<AdmissionService>) -> Self {
        self.admission = service;
        self
    }

    /// Also serves these routes for logs, recordings and live figures, behind the token.
    pub(crate) fn routes_behind_token(mut self, routes: Router) -> Self {
        self.other_routes_behind_token = routes.route_layer(middleware::from_fn(check_query));
        self
    }

    /// Reports this at `/healthz`.
    pub(crate) fn health(mut self, health: Health) -> Self {
        self.health = health;
        self
    }

    /// All the routes. `storage`, the storage service, must authenticate its own requests. It is
    /// served at its own paths, and also behind the token at the proxy path of the Service `storagesvc`.
    pub fn router(self, storage: Router) -> Router {
        let authenticator = Authenticator { owner_token: self.token, store: self.store.clone() };
        let storage = storage.layer(middleware::from_fn_with_state(authenticator.clone(), check_archive));
        let storage_proxy = StorageProxy::new(storage.clone());

        let owners_store = match &self.admission {
            Some(service) => service.guard(&self.store, &User::Owner),
            None => self.store.clone(),
        };
        let v2_routes = v2::routes(owners_store, self.builtin.clone(), storage_proxy.clone());
        let behind_token = discovery::routes()
            .merge(v2_routes.route_layer(middleware::from_fn(require_owner)))
            .merge(self.other_routes_behind_token)
            .merge(dispatch::routes(self.store, self.admission, self.builtin, storage_proxy))
            .layer(middleware::from_fn_with_state(authenticator, require_token));

        behind_token
            .route("/healthz", get(healthz).with_state(self.health))
            .merge(storage)
            .fallback(async || ApiError::no_such_path())
    }
}

async fn healthz(State(health): State<Health>) -> Response {
    match health.problem() {
        None => "ok".into_response(),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem).into_response(),
    }
}
