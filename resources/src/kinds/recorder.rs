//! Recorders.

use super::Status;

resource! {
    /// Keeps the requests to a function or through routes, with their responses.
    Recorder, RECORDER, RecorderSpec, Status
}

record! {
    /// What to record.
    struct RecorderSpec {
        /// Ignored. The recorder's name is in its metadata.
        optional "name" name: String,
        /// Every call of this function is recorded, however it comes.
        optional "function" function: String,
        /// Every request through these HTTP triggers is recorded.
        optional "triggers" triggers: Vec<String>,
        /// Whether to record. True if absent.
        optional "enabled" enabled: Option<bool>,
    }
}

impl RecorderSpec {
    /// Whether to record.
    pub fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }
}
