//! Starts a run.

use std::{sync::Arc, time::Duration};

use fissile_documents::Json;
use fissile_durable::{Dedup, Enqueue, Error, JobId, Quota, Write, Written};
use fissile_resources::{Resource, Validate, Workflow, is_subdomain};
use fissile_work::api::Refusal;
use fissile_work::calls::Ticket;
use http::StatusCode;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::interpreter::Start;
use crate::record::{Header, Parent, queue_of, to_bytes};
use crate::{journal, workflows::Workflows};

/// The most that a run's input, or a function's result, may have.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 4 << 20;
const MAX_RUNS_PER_WORKFLOW: u64 = 2_000_000;

/// A run that is to be started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewRun {
    /// If a run has this id already, none is started. So a start may be repeated.
    pub id: JobId,
    /// The workflow's namespace.
    pub namespace: String,
    /// The workflow's name.
    pub workflow: String,
    /// What starts it, such as `function/checkout` or `timer/nightly`.
    pub source: String,
    /// The first document.
    pub input: Option<Json>,
    /// No run is started while one of the workflow that has this key is kept.
    pub key: Option<Vec<u8>>,
    /// Set for a public caller, who may fill only a part of the quota and has keys of its own.
    pub ticket: Option<Ticket>,
    /// The name of its WorkflowRun. The store then has a wake-up for each of its steps.
    pub object: Option<String>,
    pub(crate) parent: Option<Parent>,
}

/// The run that a start has led to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Started {
    /// Its id.
    pub id: JobId,
    /// Whether it is an earlier run that has the same key.
    pub is_duplicate: bool,
    /// The ticket that it was started with.
    pub ticket: Option<Ticket>,
}

impl NewRun {
    /// A run with a new id, no input and no key.
    pub fn new(namespace: &str, workflow: &str, source: &str) -> Self {
        Self {
            id: JobId::generate(),
            namespace: namespace.to_owned(),
            workflow: workflow.to_owned(),
            source: source.to_owned(),
            input: None,
            key: None,
            ticket: None,
            object: None,
            parent: None,
        }
    }

    /// The write that starts it, with no quota.
    pub(crate) fn into_enqueue(self, workflow: &Workflow, now: Timestamp) -> Enqueue {
        let dedup = self.key.map(|key| {
            let prefix: &[u8] = if self.ticket.is_some() { b"public/" } else { b"" };
            Dedup { key: [prefix, &Sha256::digest(key)[..]].concat().into(), window: Duration::MAX }
        });
        let header = Header {
            source: self.source,
            object: self.object,
            parent: self.parent,
            ticket: self.ticket,
            retention_seconds: workflow.spec.effective_retention().as_secs(),
        };
        let queue = queue_of(&self.namespace, &self.workflow);
        let start = Start {
            id: self.id.to_string(),
            workflow: self.workflow,
            at: now,
            spec: workflow.spec.clone(),
            has_input: self.input.is_some(),
            input: self.input.unwrap_or_default(),
        };
        Enqueue {
            id: self.id,
            journal_entry: Some(journal::first_entry(start)),
            dedup,
            ..Enqueue::new(&queue, to_bytes(&header), "")
        }
    }
}

/// Reads the input of a run from a request's body, which may be empty. The refusal is a 400 or a 413.
pub fn parse_document(body: &[u8]) -> Result<Option<Json>, Refusal> {
    if body.len() > MAX_PAYLOAD_BYTES {
        let cause = format!("the body has {} bytes, and may have {MAX_PAYLOAD_BYTES}", body.len());
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    let text = str::from_utf8(body).map_err(|_| Refusal::bad_request("the body must be JSON in UTF-8"))?;
    let document =
        Json::parse(text).map_err(|cause| Refusal::bad_request(format!("the body is refused: {cause}")))?;
    Ok(Some(document))
}

impl Workflows {
    /// Returns once the run is on disk. The refusal is a 404 if the workflow is missing, a 422 if it is
    /// invalid, a 429 if its queue is full, and a 503 if a store is away.
    pub async fn start(&self, run: NewRun) -> Result<Started, Refusal> {
        let workflow = self.valid_workflow(&run.namespace, &run.workflow).await?;
        let id = run.id;
        let ticket = run.ticket.clone();
        let quota = self.quota(&run.namespace);
        let quota = if ticket.is_some() { fissile_work::calls::public_share(quota) } else { quota };
        let enqueue =
            Enqueue { quota: Some(quota), ..run.into_enqueue(&workflow, self.store().clock().now()) };

        let queue = enqueue.queue.clone();
        match self.store().write(Write::Enqueue(enqueue)).await.map_err(refusal_of_write)? {
            Written::Duplicate(earlier) if earlier.queue != queue => {
                Err(Refusal::new(StatusCode::CONFLICT, "something else has the run's id"))
            }
            Written::Duplicate(earlier) => Ok(Started {
                id: earlier.id,
                is_duplicate: earlier.id != id,
                ticket: Header::of(&earlier).ticket,
            }),
            _ => Ok(Started { id, is_duplicate: false, ticket }),
        }
    }

    pub(crate) async fn valid_workflow(&self, namespace: &str, name: &str) -> Result<Arc<Workflow>, Refusal> {
        let missing = || Refusal::not_found(format!("the workflow {name:?} doesn't exist"));
        // The name goes into a request to the resource store, so it is checked first.
        if !is_subdomain(name) {
            return Err(missing());
        }
        let workflow = self.definitions().find(namespace, name).await?.ok_or_else(missing)?;
        if let Err(faults) = workflow.validate() {
            let cause = format!("the workflow {:?} is invalid: {faults}", workflow.name());
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause));
        }
        Ok(workflow)
    }

    /// The limits of one workflow's unfinished runs.
    pub(crate) fn quota(&self, namespace: &str) -> Quota {
        self.work().quota(namespace, MAX_RUNS_PER_WORKFLOW)
    }
}

pub(crate) fn refusal_of_write(error: Error) -> Refusal {
    Refusal::of_write(error, "the workflow's queue", "unfinished runs", "queues")
}
