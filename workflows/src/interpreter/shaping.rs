//! How a state's input is taken from the document, and how its result goes back into it.

use fissile_documents::{Json, Path, Template, TemplateError};

use super::Run;
use super::thread::ThreadId;
use crate::error::{self, RunError};

impl Run {
    /// Applies `inputPath`, and then `parameters`.
    pub(super) fn state_input(&self, id: ThreadId) -> Result<Json, RunError> {
        let thread = &self.threads[&id];
        let state = &self.definition.states[thread.state];
        let input = select(state.input_path.as_ref(), &thread.document);
        match &state.parameters {
            Some(parameters) => self.fill(parameters, &input, id, thread.item.as_ref()),
            None => Ok(input),
        }
    }

    /// Fills in a template of the thread's state.
    pub(super) fn fill(
        &self,
        template: &Template,
        input: &Json,
        id: ThreadId,
        item: Option<&(usize, Json)>,
    ) -> Result<Json, RunError> {
        let thread = &self.threads[&id];
        let state = Json::object([
            ("name", self.definition.states[thread.state].name.as_str().into()),
            ("enteredAt", format!("{:.3}", thread.entered_at).into()),
        ]);
        let mut context = vec![("run", self.context.clone()), ("state", state)];
        if let Some((index, element)) = item {
            context.push(("index", Json::from(*index as i64)));
            context.push(("item", element.clone()));
        }

        match template.fill(input, &Json::object(context)) {
            Ok(document) => within_limits(document),
            Err(cause @ TemplateError::TooLarge) => Err(RunError::new(error::LIMIT_EXCEEDED, cause)),
            Err(cause) => Err(RunError::new(error::INVALID_PATH, cause)),
        }
    }

    /// Applies `resultPath`, and then `outputPath`.
    pub(super) fn next_document(&self, id: ThreadId, result: Json) -> Result<Json, RunError> {
        let thread = &self.threads[&id];
        let state = &self.definition.states[thread.state];
        let document = insert(state.result_path.as_ref(), &thread.document, result)?;
        within_limits(select(state.output_path.as_ref(), &document))
    }
}

/// No match reads as `null`.
pub(super) fn select(path: Option<&Path>, document: &Json) -> Json {
    path.map_or(Some(document), |path| path.first(document)).cloned().unwrap_or_default()
}

pub(super) fn insert(path: Option<&Path>, document: &Json, value: Json) -> Result<Json, RunError> {
    let Some(path) = path else { return Ok(value) };
    let mut document = document.clone();
    path.write(&mut document, value).map_err(|cause| RunError::new(error::INVALID_PATH, cause))?;
    Ok(document)
}

pub(super) fn within_limits(document: Json) -> Result<Json, RunError> {
    let cause = if document.size() > Json::MAX_SIZE {
        format!("a document has {} bytes, and may have {}", document.size(), Json::MAX_SIZE)
    } else if document.depth() > Json::MAX_DEPTH {
        format!("a document is nested more than {} levels deep", Json::MAX_DEPTH)
    } else {
        return Ok(document);
    };
    Err(RunError::new(error::LIMIT_EXCEEDED, cause))
}
