//! What a spec directory asks for: its id, its objects and its archives.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use fissile_resources::Kind;

use super::{
    document::Document,
    findings::Findings,
    key::ObjectKey,
    kinds::{APPLY_ORDER, DEPLOYMENT_CONFIG, UPLOAD_SPEC},
    object::{ImpliedPackage, Placement, SpecObject},
    upload::UploadSpec,
    values_files::ValuesFiles,
};
use crate::json;

#[derive(Default)]
pub(crate) struct Specs {
    /// Marks the objects that this directory owns.
    pub(crate) uid: String,
    pub(super) name: String,
    pub(super) project_root: PathBuf,
    /// The value of each variable, by its name.
    pub(super) values: BTreeMap<String, String>,
    /// Whether they stand for every copy of the directory, whatever values it was applied with.
    pub(super) covers_all_values: bool,
    pub(super) given_values_files: Vec<PathBuf>,
    /// By name.
    pub(super) uploads: BTreeMap<String, DeclaredUpload>,
    /// In [`APPLY_ORDER`].
    pub(super) objects: Vec<SpecObject>,
}

pub(super) struct DeclaredUpload {
    pub(super) upload: UploadSpec,
    /// The document that declares it, for messages.
    pub(super) document: Document,
}

impl Specs {
    /// Specs that hold nothing, for finding the objects that a directory with this id has made.
    pub(crate) fn with_uid(uid: String) -> Self {
        Self { uid, covers_all_values: true, ..Self::default() }
    }

    /// An object that is invalid goes to `findings`, and is left out.
    pub(super) fn from_documents(
        documents: Vec<Document>,
        project_root: PathBuf,
        placement: &Placement,
        findings: &mut Findings,
    ) -> Self {
        let mut specs = Self { project_root, ..Self::default() };
        for document in documents {
            match document.kind.as_str() {
                DEPLOYMENT_CONFIG => specs.add_deployment_config(&document, findings),
                UPLOAD_SPEC => specs.add_upload_document(document, findings),
                _ => specs.add_object(document, findings),
            }
        }
        // An invalid object is reported and dropped.
        specs.objects.retain_mut(|object| object.fill_in_and_validate(placement, findings));
        specs.objects.sort_by_key(|object| APPLY_ORDER.iter().position(|kind| *kind == object.kind));
        specs
    }

    pub(crate) fn keys(&self) -> HashSet<ObjectKey> {
        self.objects.iter().map(SpecObject::key).collect()
    }

    pub(super) fn values_files(&self) -> ValuesFiles<'_> {
        ValuesFiles::new(&self.given_values_files, self.values.keys())
    }

    pub(super) fn objects_of(&self, kind: Kind) -> impl Iterator<Item = &SpecObject> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }

    /// Each kind that the specs hold, with the count of its objects.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (Kind, usize)> {
        self.objects
            .chunk_by(|one, other| one.kind == other.kind)
            .map(|objects| (objects[0].kind, objects.len()))
    }

    fn add_deployment_config(&mut self, document: &Document, findings: &mut Findings) {
        let uid = json::text(&document.value["uid"]);
        if uid.is_empty() {
            findings.error(document, "uid", "is required");
        } else if !self.uid.is_empty() && self.uid != uid {
            findings.error(document, "uid", format!("another {DEPLOYMENT_CONFIG} has {:?}", self.uid));
        }
        self.uid = uid;
        self.name = json::text(&document.value["name"]);
    }

    fn add_upload_document(&mut self, document: Document, findings: &mut Findings) {
        match serde_path_to_error::deserialize::<_, UploadSpec>(&document.value) {
            Ok(upload) if upload.name.is_empty() => findings.error(&document, "name", "is required"),
            Ok(upload) => self.add_upload(upload, document, findings),
            Err(error) => findings.error(&document, &error.path().to_string(), error.inner()),
        }
    }

    fn add_upload(&mut self, upload: UploadSpec, document: Document, findings: &mut Findings) {
        match self.uploads.get(&upload.name) {
            // Fission's CLI repeats the document in each file that uses it.
            Some(first) if first.upload == upload => {}
            Some(first) => {
                findings.error(
                    &document,
                    "name",
                    format!("is already used at {}", first.document.location()),
                );
            }
            None => {
                self.uploads.insert(upload.name.clone(), DeclaredUpload { upload, document });
            }
        }
    }

    fn add_object(&mut self, document: Document, findings: &mut Findings) {
        let Some(mut object) = SpecObject::new(document) else { return };
        if let Some(ImpliedPackage { package, upload }) = object.expand_short_forms(findings) {
            self.add_upload(upload, object.document.clone(), findings);
            self.objects.push(package);
        }
        self.objects.push(object);
    }
}
