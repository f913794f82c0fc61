//! The id that follows a request through the router, the function and the logs.

use http::{HeaderMap, HeaderName, HeaderValue};

const MAX_LENGTH: usize = 192;

/// A request's `X-Fission-Request-Id`. Echo it in the response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestId(HeaderValue);

impl RequestId {
    /// The header's name.
    pub const HEADER: HeaderName = HeaderName::from_static("x-fission-request-id");

    /// The caller's id if it is 1 to 192 visible ASCII characters, else a new random UUID.
    pub fn of(headers: &HeaderMap) -> Self {
        // With a request's few headers, a scan is cheaper than hashing the name.
        let given = headers.iter().find(|(name, _)| name.as_str() == "x-fission-request-id");
        let usable = |id: &[u8]| (1..=MAX_LENGTH).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
        match given {
            Some((_, id)) if usable(id.as_bytes()) => Self(id.clone()),
            _ => Self::random(),
        }
    }

    fn random() -> Self {
        const VERSION_AND_VARIANT: (u128, u128) = (0xf000_c000 << 48, 0x4000_8000 << 48);
        const DIGIT_PAIRS: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
        let bits = fastrand::u128(..) & !VERSION_AND_VARIANT.0 | VERSION_AND_VARIANT.1;
        let mut text = [b'-'; 36];
        for (byte, at) in bits.to_be_bytes().into_iter().zip(DIGIT_PAIRS) {
            text[at] = b"0123456789abcdef"[usize::from(byte >> 4)];
            text[at + 1] = b"0123456789abcdef"[usize::from(byte & 15)];
        }
        Self(HeaderValue::from_bytes(&text).expect("hexadecimal digits are header text"))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl From<RequestId> for HeaderValue {
    fn from(id: RequestId) -> Self {
        id.0
    }
}
