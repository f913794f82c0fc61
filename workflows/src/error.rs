//! The errors that states raise and catch.

use fissile_documents::Json;
use serde::{Deserialize, Serialize};

pub(crate) const BRANCH_FAILED: &str = "Fission.BranchFailed";
pub(crate) const CANCELLED: &str = "Fission.Cancelled";
pub(crate) const FAILED: &str = "Fission.Failed";
pub(crate) const FUNCTION_ERROR: &str = "Fission.FunctionError";
pub(crate) const INVALID_PATH: &str = "Fission.InvalidPath";
pub(crate) const LIMIT_EXCEEDED: &str = "Fission.LimitExceeded";
pub(crate) const NO_CHOICE_MATCHED: &str = "Fission.NoChoiceMatched";
pub(crate) const PERMANENT_ERROR: &str = "Fission.PermanentError";
pub(crate) const TIMEOUT: &str = "Fission.Timeout";

/// Why a step, a branch or a run has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunError {
    /// The name by which it is caught.
    pub error_type: String,
    /// The details.
    pub cause: Json,
}

impl RunError {
    /// In a catch or in `retryOn`, this name matches every error.
    pub const ALL: &str = "Fission.All";

    /// The names of the errors that the platform raises.
    pub const BUILT_IN: [&str; 9] = [
        BRANCH_FAILED,
        CANCELLED,
        FAILED,
        FUNCTION_ERROR,
        INVALID_PATH,
        LIMIT_EXCEEDED,
        NO_CHOICE_MATCHED,
        PERMANENT_ERROR,
        TIMEOUT,
    ];

    pub(crate) fn new(error_type: &str, cause: impl ToString) -> Self {
        Self { error_type: error_type.to_owned(), cause: cause.to_string().into() }
    }

    /// The object that a catch puts into the document.
    pub(crate) fn to_json(&self) -> Json {
        Json::object([("errorType", self.error_type.as_str().into()), ("cause", self.cause.clone())])
    }

    pub(crate) fn is_matched_by(&self, name: &str) -> bool {
        name == Self::ALL || name == self.error_type
    }
}
