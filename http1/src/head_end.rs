//! Finds the blank line that ends a head or a block of trailers.

use bytes::{Buf, Bytes, BytesMut};

use crate::Malformed;

/// The most bytes of a line's end and a blank line that can have arrived without completing them.
const LONGEST_PARTIAL_END: usize = b"\n\r".len();

/// Some programs send a line break after a body, which then comes before the next head.
#[inline]
pub(crate) fn skip_empty_lines(input: &mut BytesMut) {
    while let [b'\n', ..] | [b'\r', b'\n', ..] = input[..] {
        input.advance(1);
    }
}

/// Remembers how far it has searched, so that a head which arrives a byte at a time takes linear time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HeadEndSearch {
    searched: usize,
}

impl HeadEndSearch {
    /// Takes everything up to and including the first blank line off `input`, if that has arrived. The first
    /// line doesn't count as blank. Lines may end with a bare line feed.
    #[inline]
    pub(crate) fn take_head(
        &mut self,
        input: &mut BytesMut,
        max_bytes: usize,
    ) -> Result<Option<Bytes>, Malformed> {
        let window = &input[..input.len().min(max_bytes)];
        let start = self.searched.min(window.len());
        for offset in memchr::memchr_iter(b'\n', &window[start..]) {
            let next_line = start + offset + 1;
            let head_length = match window[next_line..] {
                [b'\r', b'\n', ..] => next_line + 2,
                [b'\n', ..] => next_line + 1,
                _ => continue,
            };
            self.searched = 0;
            return Ok(Some(input.split_to(head_length).freeze()));
        }

        if window.len() == max_bytes {
            return Err(Malformed::TooLarge);
        }
        self.searched = window.len().saturating_sub(LONGEST_PARTIAL_END);
        Ok(None)
    }
}
