//! Writes spec files: `spec init`, and `--spec` and `--dry` on create commands.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use fissile_resources::Kind;
use serde_json::{Value, json};

use super::{
    directory::SpecDirectory,
    document::Document,
    findings::Findings,
    kinds::DEPLOYMENT_CONFIG,
    variables::{Survey, Variables},
};
use crate::{arguments::flags::Destination, json, output};

const CONFIG_FILE: &str = "fission-deployment-config.yaml";
const CONFIG_HEADER: &str = "\
# `fissile spec apply` marks what it makes with this uid, and updates or deletes nothing else.
# Keep this file in version control, and leave the uid as it is.
";

pub(crate) fn init(directory: &Path, name: Option<String>, uid: Option<String>) -> Result<()> {
    fs::create_dir_all(directory).with_context(|| format!("can't create {directory:?}"))?;
    if let Some(config) =
        readable_documents(directory)?.iter().find(|document| document.kind == DEPLOYMENT_CONFIG)
    {
        bail!("{} already has a {DEPLOYMENT_CONFIG}", config.file.display());
    }

    let absolute = directory.canonicalize()?;
    let project_name = absolute.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let config = json!({
        "apiVersion": "fission.io/v1",
        "kind": DEPLOYMENT_CONFIG,
        "name": name.unwrap_or_else(|| project_name.into_owned()),
        "uid": uid.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
    });

    let text = format!("{CONFIG_HEADER}{}", output::to_yaml(&[config])?);
    write_new_file(&directory.join(CONFIG_FILE), &text)?;
    say!("Created spec directory '{}'", directory.display());
    Ok(())
}

/// Prints documents, or saves them in a file. `kind` and `name` are those of their main object.
pub(crate) fn print_or_save(
    destination: &Destination,
    kind: Kind,
    name: &str,
    mut documents: Vec<Value>,
) -> Result<()> {
    for document in &mut documents {
        drop_empty_namespaces(document);
    }
    let text = output::to_yaml(&documents)?;
    if destination.dry {
        return output::print_bytes(text.as_bytes());
    }

    for existing in readable_documents(&destination.directory)? {
        let is_taken = documents.iter().any(|document| has_same_identity(document, &existing));
        ensure!(
            !is_taken,
            "{}: the specs already have a {} of this name",
            existing.location(),
            existing.kind
        );
    }

    let path = unused_path(&destination.directory, kind, name);
    write_new_file(&path, &text)?;
    say!("Saved {kind} '{name}' to '{}'", path.display());
    if kind == Kind::SECRET {
        warn!("that file holds the secret's values; keep it out of version control");
    }
    Ok(())
}

/// The environment of a package in the specs.
pub(crate) fn package_environment(directory: &Path, name: &str) -> Result<String> {
    for document in readable_documents(directory)? {
        if document.kind == Kind::PACKAGE.name && document.value["metadata"]["name"] == name {
            return Ok(json::text(&document.value["spec"]["environment"]["name"]));
        }
    }
    bail!("package '{name}' is not in the specs; create it with --spec")
}

/// What can be read of a directory. Its faults are for `spec validate` to report.
fn readable_documents(directory: &Path) -> Result<Vec<Document>> {
    SpecDirectory::at(directory)
        .documents(&mut Variables::Survey(&mut Survey::default()), &mut Findings::default())
}

fn has_same_identity(new: &Value, existing: &Document) -> bool {
    // An upload has its name at the top, and an object in its metadata.
    let pointers = ["/metadata/name", "/metadata/namespace", "/name"];
    new["kind"] == existing.kind
        && pointers.iter().all(|pointer| new.pointer(pointer) == existing.value.pointer(pointer))
}

fn unused_path(directory: &Path, kind: Kind, name: &str) -> PathBuf {
    let prefix = match kind {
        Kind::ENVIRONMENT => "env".into(),
        Kind::HTTP_TRIGGER => "route".into(),
        Kind::MESSAGE_QUEUE_TRIGGER => "mqtrigger".into(),
        Kind::KUBERNETES_WATCH_TRIGGER => "kubewatch".into(),
        kind => kind.to_string(),
    };

    // An object of the same name in another namespace may have the file already.
    let mut path = directory.join(format!("{prefix}-{name}.yaml"));
    let mut number = 1;
    while path.exists() {
        number += 1;
        path = directory.join(format!("{prefix}-{name}-{number}.yaml"));
    }
    path
}

pub(super) fn drop_empty_namespaces(document: &mut Value) {
    for pointer in ["/spec/environment", "/spec/package/packageref"] {
        if let Some(Value::Object(reference)) = document.pointer_mut(pointer) {
            reference.retain(|key, value| key != "namespace" || value != "");
        }
    }
}

fn write_new_file(path: &Path, text: &str) -> Result<()> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("can't write {path:?}"))
}
