//! Adds objects to a spec directory, and changes those that it has, for `deploy --spec`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fissile_resources::{Kind, Resource};
use serde_json::Value;

use super::{
    directory::SpecDirectory,
    document::Document,
    findings::Findings,
    kinds::{DEPLOYMENT_CONFIG, UPLOAD_SPEC},
    patch, scaffold,
    template::OPENING,
    upload::UploadSpec,
    variables::{Survey, Variables},
    yaml,
};
use crate::{input, output};

/// Nothing is written before [`Self::commit`].
pub(crate) struct SpecEditor {
    directory: PathBuf,
    /// New documents go into this file.
    own_file: PathBuf,
    documents: Vec<Document>,
    /// Each is the index of a document, and what that is to hold.
    edits: Vec<(usize, Value)>,
    additions: Vec<Value>,
}

impl SpecEditor {
    pub(crate) fn open(directory: &Path, own_file_name: &str) -> Result<Self> {
        let mut documents = Vec::new();
        if directory.exists() {
            // An object in a file that can't be read would be added a second time.
            let mut findings = Findings::default();
            let mut survey = Survey::default();
            documents =
                SpecDirectory::at(directory).documents(&mut Variables::Survey(&mut survey), &mut findings)?;
            findings.warnings.clear();
            if !survey.uses_variables() {
                findings.report()?;
            }
        }
        let own_file = directory.join(own_file_name);
        Ok(Self {
            directory: directory.to_owned(),
            own_file,
            documents,
            edits: Vec::new(),
            additions: Vec::new(),
        })
    }

    /// The object of this name, or the one in the own file whose name the user has given a variable.
    fn position(&self, kind: Kind, name: &str) -> Option<usize> {
        self.documents.iter().position(|document| {
            let written = document.value["metadata"]["name"].as_str().unwrap_or_default();
            let is_renamed = document.file == self.own_file && written.contains(OPENING);
            document.kind == kind.name && (written == name || is_renamed)
        })
    }

    pub(crate) fn find<T: Resource>(&self, name: &str) -> Result<Option<T>> {
        self.position(T::KIND, name).map(|index| decode(&self.documents[index])).transpose()
    }

    /// Adds an object, or changes the fields in which it differs from what [`Self::find`] gives.
    pub(crate) fn save<T: Resource>(&mut self, object: &T) -> Result<()> {
        let mut after = object.to_json();
        scaffold::drop_empty_namespaces(&mut after);
        let Some(index) = self.position(T::KIND, object.name()) else {
            self.additions.push(after);
            return Ok(());
        };

        let mut before = decode::<T>(&self.documents[index])?.to_json();
        scaffold::drop_empty_namespaces(&mut before);
        self.edit(index, &before, &after);
        Ok(())
    }

    fn upload_position(&self, name: &str) -> Option<usize> {
        let is_wanted = |document: &Document| document.kind == UPLOAD_SPEC && document.value["name"] == name;
        self.documents.iter().position(is_wanted)
    }

    pub(crate) fn find_upload(&self, name: &str) -> Result<Option<UploadSpec>> {
        self.upload_position(name).map(|index| decode_upload(&self.documents[index])).transpose()
    }

    /// Adds an upload, or changes the fields in which it differs from the one of its name.
    pub(crate) fn save_upload(&mut self, upload: &UploadSpec) -> Result<()> {
        let after = upload.to_document();
        let Some(index) = self.upload_position(&upload.name) else {
            self.additions.push(after);
            return Ok(());
        };
        let before = decode_upload(&self.documents[index])?.to_document();
        self.edit(index, &before, &after);
        Ok(())
    }

    fn edit(&mut self, index: usize, before: &Value, after: &Value) {
        if before != after {
            let mut wanted = self.documents[index].value.clone();
            patch::carry_over(before, after, &mut wanted);
            self.edits.push((index, wanted));
        }
    }

    /// Fails if a function in another file uses the environment.
    pub(crate) fn refuse_if_others_use(&self, environment: &str) -> Result<()> {
        for document in self.documents.iter().filter(|document| document.file != self.own_file) {
            let reference = &document.value["spec"]["environment"];
            let is_user = reference == environment || reference["name"] == environment;
            ensure!(
                document.kind != Kind::FUNCTION.name || !is_user,
                "environment '{environment}' needs other images, and the function at {} uses it too; \
                 give --env a new name, with --image",
                document.location()
            );
        }
        Ok(())
    }

    pub(crate) fn commit(self) -> Result<()> {
        let mut files: Vec<_> = self.edits.iter().map(|(index, _)| &self.documents[*index].file).collect();
        if !self.additions.is_empty() {
            files.push(&self.own_file);
        }
        files.sort();
        files.dedup();
        if files.is_empty() {
            note!("Nothing has changed: the specs in '{}' are up to date", self.directory.display());
            return Ok(());
        }

        // Every text is made first, so that an edit that can't be made changes no file.
        let texts = files.iter().map(|file| self.new_text(file)).collect::<Result<Vec<_>>>()?;
        if !self.documents.iter().any(|document| document.kind == DEPLOYMENT_CONFIG) {
            scaffold::init(&self.directory, None, None)?;
        }
        for (file, text) in files.iter().zip(texts) {
            replace_file(file, &text).with_context(|| format!("can't write {file:?}"))?;
            say!("Saved '{}'", file.display());
        }
        Ok(())
    }

    fn new_text(&self, file: &Path) -> Result<String> {
        let mut text =
            if file.exists() { input::read_text(file, yaml::MAX_FILE_BYTES)? } else { String::new() };
        let edits = self.edits.iter().map(|(index, wanted)| (&self.documents[*index], wanted));
        let edits: Vec<_> = edits.filter(|(document, _)| document.file == file).collect();
        if !edits.is_empty() {
            text = patch::apply(&text, &edits)?;
        }
        if file == self.own_file && !self.additions.is_empty() {
            if !text.trim().is_empty() {
                text = format!("{}\n---\n", text.trim_end());
            }
            text += &output::to_yaml(&self.additions)?;
        }
        Ok(text)
    }
}

/// The object, without any number or switch that is a variable, since that can't be decoded.
fn decode<T: Resource>(document: &Document) -> Result<T> {
    let decoded =
        T::from_json(&document.value).or_else(|_| T::from_json(&without_variables(&document.value)));
    decoded.with_context(|| format!("{}: can't read this {}", document.location(), document.kind))
}

fn decode_upload(document: &Document) -> Result<UploadSpec> {
    let decoded = serde_json::from_value(document.value.clone());
    decoded.with_context(|| format!("{}: can't read this {}", document.location(), document.kind))
}

fn without_variables(value: &Value) -> Value {
    let is_variable = |value: &Value| value.as_str().is_some_and(|text| text.starts_with(OPENING));
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, value)| *key == "name" || !is_variable(value));
            kept.map(|(key, value)| (key.clone(), without_variables(value))).collect()
        }
        other => other.clone(),
    }
}

/// A full disk must not leave half of a file that the user has edited.
fn replace_file(path: &Path, text: &str) -> Result<()> {
    let Ok(existing) = path.canonicalize() else { return Ok(fs::write(path, text)?) };
    let draft = tempfile::NamedTempFile::new_in(existing.parent().unwrap_or(&existing))?;
    fs::write(&draft, text)?;
    fs::set_permissions(&draft, existing.metadata()?.permissions())?;
    draft.persist(existing)?;
    Ok(())
}
