//! A caller whom an access policy has recognised.

use std::sync::Arc;

pub(crate) const SUBJECT_HEADER: &str = "x-fission-auth-subject";
pub(crate) const METHOD_HEADER: &str = "x-fission-auth-method";
pub(crate) const CLAIMS_HEADER: &str = "x-fission-auth-claims";

/// Who is calling, as the route's policy has verified it. Cheap to clone.
///
/// All its text is printable ASCII, and so can be sent in a header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(Arc<Fields>);

#[derive(Debug, PartialEq, Eq)]
struct Fields {
    method: &'static str,
    subject: Box<str>,
    claims: Option<Box<str>>,
}

impl Identity {
    /// How the caller was recognised: `api-key`, `token` or `service`. Sent as `X-Fission-Auth-Method`.
    pub fn method(&self) -> &'static str {
        self.0.method
    }

    /// The key's name, the token's `sub`, or the name that the service gave. Spaces, `%` and all that is not
    /// printable ASCII are percent-encoded. Sent as `X-Fission-Auth-Subject`.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The claims of the token or the service, as a JSON object. Sent as `X-Fission-Auth-Claims`.
    pub fn claims(&self) -> Option<&str> {
        self.0.claims.as_deref()
    }

    #[cfg(feature = "access")]
    pub(crate) fn new(method: &'static str, subject: &[u8], claims: Option<&serde_json::Value>) -> Self {
        const ENCODED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b' ').add(b'%');

        let subject = percent_encoding::percent_encode(subject, ENCODED).to_string().into();
        Self(Arc::new(Fields { method, subject, claims: claims.map(ascii_json) }))
    }
}

/// Runtimes disagree on how a header's other bytes are to be read.
#[cfg(feature = "access")]
fn ascii_json(value: &serde_json::Value) -> Box<str> {
    let mut ascii = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii.into()
}
