//! Takes a message's body off a buffer.

use bytes::{Buf, Bytes, BytesMut};
use http::HeaderMap;

use crate::{
    Malformed,
    fields::{self, MAX_FIELDS},
    head_end::HeadEndSearch,
};

/// The longest line of a chunk's size and extensions.
const MAX_CHUNK_LINE_BYTES: usize = 4096;
const MAX_TRAILER_BYTES: usize = 128 * 1024;
const CRLF: &[u8] = b"\r\n";

/// Follows one body through its connection's input, and never takes a byte of the next message.
///
/// Call [`take_data`](Self::take_data) and [`take_trailers`](Self::take_trailers) in turn, with more input
/// whenever neither gives anything, until it [is done](Self::is_done).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BodyDecoder {
    next: NextPart,
}

/// What comes next on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NextPart {
    /// This many bytes of a body of known length. Never 0.
    Length(u64),
    UntilClose,
    ChunkSize,
    /// This many bytes of the current chunk. Never 0.
    ChunkData(u64),
    /// The line break after a chunk's data.
    ChunkEnd,
    /// What follows the last chunk: a blank line, or the first trailer.
    AfterLastChunk,
    Trailers(HeadEndSearch),
    Done,
}

impl BodyDecoder {
    /// For a body of known length that has this many bytes left.
    #[inline]
    pub fn for_length(remaining: u64) -> Self {
        Self { next: if remaining == 0 { NextPart::Done } else { NextPart::Length(remaining) } }
    }

    pub(crate) fn chunked() -> Self {
        Self { next: NextPart::ChunkSize }
    }

    pub(crate) fn until_close() -> Self {
        Self { next: NextPart::UntilClose }
    }

    /// Whether all of the body has been taken, with any trailers.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.next == NextPart::Done
    }

    /// How many bytes of the body are still to come, if that is known.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        match self.next {
            NextPart::Length(remaining) => Some(remaining),
            NextPart::Done => Some(0),
            _ => None,
        }
    }

    /// Takes all of the body's data that `input` has, which may be none.
    ///
    /// The data that comes before a malformed chunk is given first, and the error by the next call.
    #[inline]
    pub fn take_data(&mut self, input: &mut BytesMut) -> Result<Bytes, Malformed> {
        match self.next {
            NextPart::Done => Ok(Bytes::new()),
            NextPart::Length(remaining) => {
                let data = take_up_to(input, remaining);
                *self = Self::for_length(remaining - data.len() as u64);
                Ok(data)
            }
            NextPart::UntilClose => Ok(take_up_to(input, u64::MAX)),
            _ => self.take_chunks(input),
        }
    }

    /// Takes the trailers, if they come next and all of them are there. A body without any never gives them.
    pub fn take_trailers(&mut self, input: &mut BytesMut) -> Result<Option<HeaderMap>, Malformed> {
        let NextPart::Trailers(search) = &mut self.next else { return Ok(None) };
        let Some(block) = search.take_head(input, MAX_TRAILER_BYTES)? else { return Ok(None) };
        let trailers = parse_trailers(&block)?;
        self.next = NextPart::Done;
        Ok(Some(trailers))
    }

    /// Says that no more input will come. That is an error, unless it is how this body ends.
    pub fn end_input(&mut self) -> Result<(), Malformed> {
        if !matches!(self.next, NextPart::UntilClose | NextPart::Done) {
            return Err(Malformed::Truncated);
        }
        self.next = NextPart::Done;
        Ok(())
    }

    /// One chunk is not copied. Several are joined, so that they cost whoever sends them on one write.
    fn take_chunks(&mut self, input: &mut BytesMut) -> Result<Bytes, Malformed> {
        let first = self.take_chunk_data(input)?;
        let mut joined = BytesMut::new();
        // An error leaves the decoder and the input where it was found, so the next call finds it again.
        while let Ok(further) = self.take_chunk_data(input)
            && !further.is_empty()
        {
            if joined.is_empty() {
                joined.reserve(first.len() + further.len() + input.len());
                joined.extend_from_slice(&first);
            }
            joined.extend_from_slice(&further);
        }
        Ok(if joined.is_empty() { first } else { joined.freeze() })
    }

    /// Moves past any framing, and takes what has arrived of one chunk.
    fn take_chunk_data(&mut self, input: &mut BytesMut) -> Result<Bytes, Malformed> {
        while !input.is_empty() {
            match self.next {
                NextPart::ChunkSize => match take_chunk_size(input)? {
                    None => break,
                    Some(0) => self.next = NextPart::AfterLastChunk,
                    Some(size) => self.next = NextPart::ChunkData(size),
                },
                NextPart::ChunkData(remaining) => {
                    let data = take_up_to(input, remaining);
                    let remaining = remaining - data.len() as u64;
                    self.next =
                        if remaining == 0 { NextPart::ChunkEnd } else { NextPart::ChunkData(remaining) };
                    return Ok(data);
                }
                NextPart::ChunkEnd | NextPart::AfterLastChunk if input[..] == *b"\r" => break,
                NextPart::ChunkEnd if input.starts_with(CRLF) => {
                    input.advance(CRLF.len());
                    self.next = NextPart::ChunkSize;
                }
                NextPart::ChunkEnd => return Err(Malformed::Invalid("chunk ending")),
                NextPart::AfterLastChunk if input.starts_with(CRLF) => {
                    input.advance(CRLF.len());
                    self.next = NextPart::Done;
                }
                NextPart::AfterLastChunk if input[0] == b'\n' => {
                    return Err(Malformed::Invalid("chunk ending"));
                }
                NextPart::AfterLastChunk => self.next = NextPart::Trailers(HeadEndSearch::default()),
                _ => break,
            }
        }
        Ok(Bytes::new())
    }
}

#[inline]
fn take_up_to(input: &mut BytesMut, limit: u64) -> Bytes {
    match limit.min(input.len() as u64) {
        0 => Bytes::new(),
        length => input.split_to(length as usize).freeze(),
    }
}

/// Takes the line that starts a chunk, if all of it is there.
fn take_chunk_size(input: &mut BytesMut) -> Result<Option<u64>, Malformed> {
    const INVALID: Malformed = Malformed::Invalid("chunk size");

    let window = &input[..input.len().min(MAX_CHUNK_LINE_BYTES)];
    // The parser would read a line that has no digits as the size 0.
    if !window.first().is_some_and(u8::is_ascii_hexdigit) {
        return Err(INVALID);
    }
    // The parser is given one line, since it allows a bare line feed in an extension, where another reader
    // might end the line.
    let Some(line_end) = memchr::memchr(b'\n', window) else {
        return if window.len() < MAX_CHUNK_LINE_BYTES { Ok(None) } else { Err(INVALID) };
    };
    let Ok(httparse::Status::Complete((line_length, size))) =
        httparse::parse_chunk_size(&window[..=line_end])
    else {
        return Err(INVALID);
    };

    input.advance(line_length);
    Ok(Some(size))
}

#[cold]
fn parse_trailers(block: &Bytes) -> Result<HeaderMap, Malformed> {
    // Readers disagree on whether a bare line feed ends a line here, and so on where the body ends.
    if memchr::memchr_iter(b'\n', block).any(|line_end| !block[..=line_end].ends_with(CRLF)) {
        return Err(Malformed::Invalid("line ending in its trailers"));
    }

    let mut storage = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let httparse::Status::Complete((_, parsed_fields)) = httparse::parse_headers(block, &mut storage)? else {
        return Err(Malformed::Invalid("trailer"));
    };
    let mut trailers = HeaderMap::new();
    for field in parsed_fields {
        fields::append(&mut trailers, fields::name_of(field)?, field.value, block)?;
    }
    Ok(trailers)
}
