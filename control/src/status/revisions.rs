//! Writes the record of the revision that a function serves, and deletes the oldest.

use fissile_resources::{Error, FunctionRevision, Resource, Store};

/// Writing the same record again does no harm, so a failure can be retried.
pub(super) async fn write(store: &Store, record: &FunctionRevision) -> Result<(), Error> {
    let namespace = record.namespace();
    match store.create(record).await {
        Ok(_) => {}
        Err(Error::AlreadyExists { .. }) => {
            let edit = |stored: &mut FunctionRevision| stored.spec.clone_from(&record.spec);
            store.update(namespace, record.name(), edit).await?;
        }
        Err(error) => return Err(error),
    }

    // This goes on past the oldest, since a daemon may have stopped between a creation and its deletion.
    let spec = &record.spec;
    for sequence in (1..=spec.sequence - FunctionRevision::KEPT).rev() {
        let name = FunctionRevision::name_for(&spec.function_name, &spec.function_uid, sequence);
        match store.delete::<FunctionRevision>(namespace, &name).await {
            Err(Error::NotFound { .. }) => break,
            outcome => outcome?,
        }
    }
    Ok(())
}
