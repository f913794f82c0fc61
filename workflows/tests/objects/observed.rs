//! A resource store that counts what is asked of it, and that can behave as some clusters do.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use fissile_resources::store::{Backend, Changes, Deletion, Listing, Mode};
use fissile_resources::{Error, Faults, Kind, Query, Store};
use serde_json::Value;

pub(crate) struct Observed {
    inner: Store,
    pub(crate) reads: AtomicUsize,
    /// Those to WorkflowRuns.
    pub(crate) writes: AtomicUsize,
    pub(crate) lacks_crds: AtomicBool,
    pub(crate) refuses_statuses: AtomicBool,
    /// Such a CRD takes only an object as a run's output.
    pub(crate) has_fissions_crds: AtomicBool,
}

impl Observed {
    pub(crate) fn new(inner: Store) -> Self {
        Self {
            inner,
            reads: 0.into(),
            writes: 0.into(),
            lacks_crds: false.into(),
            refuses_statuses: false.into(),
            has_fissions_crds: false.into(),
        }
    }

    fn serving(&self, kind: Kind) -> Result<&dyn Backend, Error> {
        if self.lacks_crds.load(SeqCst) && [Kind::WORKFLOW, Kind::WORKFLOW_RUN].contains(&kind) {
            return Err(Error::Refused { status: 404, message: "no such CRD".into() });
        }
        Ok(self.inner.raw())
    }

    fn count_write(&self, kind: Kind) {
        self.writes.fetch_add(usize::from(kind == Kind::WORKFLOW_RUN), SeqCst);
    }
}

#[async_trait]
impl Backend for Observed {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        self.reads.fetch_add(1, SeqCst);
        self.serving(kind)?.get(kind, namespace, name).await
    }

    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        self.serving(kind)?.list(kind, query).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        self.serving(kind)?.watch(kind, query, after).await
    }

    async fn create(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.serving(kind)?.create(kind, object, mode).await
    }

    async fn replace(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.count_write(kind);
        self.serving(kind)?.replace(kind, object, mode).await
    }

    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        if self.refuses_statuses.load(SeqCst) {
            return Err(Error::Unavailable("the API is away".into()));
        }
        let output = &object["status"]["output"];
        if self.has_fissions_crds.load(SeqCst) && !output.is_null() && !output.is_object() {
            return Err(Faults::one("status.output", "must be of type object").of(kind, ""));
        }
        self.count_write(kind);
        self.serving(kind)?.replace_status(kind, object, mode).await
    }

    async fn delete(&self, kind: Kind, namespace: &str, name: &str, options: &Deletion) -> Result<(), Error> {
        self.serving(kind)?.delete(kind, namespace, name, options).await
    }
}
