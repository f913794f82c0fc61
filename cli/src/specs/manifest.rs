//! Applies a single Kubernetes manifest, for `secret apply` and `configmap apply`.

use std::path::Path;

use anyhow::{Result, ensure};
use fissile_resources::Kind;

use super::{
    document::WHOLE_DOCUMENT,
    file,
    findings::Findings,
    object::{Placement, SpecObject},
    variables::{Survey, Variables},
    write::{self, Desired},
};
use crate::platform::Platform;

/// Creates or replaces the objects of one kind in a manifest, as `kubectl apply` would.
pub(crate) async fn apply(platform: &Platform, path: &Path, kind: Kind) -> Result<()> {
    let objects = read(path, kind, &platform.namespace)?;
    ensure!(!objects.is_empty(), "{} holds no {kind}", path.display());

    for object in objects {
        let desired = Desired::new(kind, object.value().clone());
        let written = write::upsert(platform, &desired, None, |_| true).await?;
        let outcome = written.map_or("unchanged", |written| written.change.as_str());
        say!("{kind} '{}' {outcome}", object.key().name);
    }
    Ok(())
}

fn read(path: &Path, kind: Kind, namespace: &str) -> Result<Vec<SpecObject>> {
    let mut findings = Findings::default();
    let mut objects = Vec::new();
    // A manifest has no variables, so it is read as it is written.
    for document in file::read(path, &mut Variables::Survey(&mut Survey::default()), &mut findings) {
        if document.kind == kind.name {
            objects.extend(SpecObject::new(document));
        } else {
            findings.warn(&document, WHOLE_DOCUMENT, format!("this is not a {kind}, and is skipped"));
        }
    }

    let placement = Placement { namespace, force: false };
    // An invalid object is reported and dropped.
    objects.retain_mut(|object| object.fill_in_and_validate(&placement, &mut findings));
    findings.report()?;
    Ok(objects)
}
