//! A connection's input, in a buffer that grows only while the other side keeps it full.

use bytes::BytesMut;

/// Reads start small, and grow by this factor each time that one fills the buffer.
const SMALL_READ_BYTES: usize = 8 * 1024;
const LARGE_READ_BYTES: usize = 256 * 1024;
const GROWTH_FACTOR: usize = 4;

/// What has been read from a connection, and not yet decoded.
#[derive(Debug)]
pub struct ReadBuffer {
    /// The input. Read into its spare capacity.
    pub bytes: BytesMut,
    read_size: usize,
}

impl Default for ReadBuffer {
    fn default() -> Self {
        Self { bytes: BytesMut::new(), read_size: SMALL_READ_BYTES }
    }
}

impl ReadBuffer {
    /// How much can be read without making room.
    #[inline]
    pub fn spare_capacity(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Call it before a read.
    #[inline]
    pub fn make_room(&mut self) {
        // The start of the buffer is the part that is most likely to be in the processor's cache.
        if self.bytes.is_empty() && self.bytes.try_reclaim(self.read_size) {
            return;
        }
        if self.spare_capacity() < self.read_size / 4 * 3 {
            self.bytes.reserve(self.read_size);
        }
    }

    /// Call it after a read for which room was made.
    #[inline]
    pub fn note_read(&mut self) {
        if self.spare_capacity() == 0 {
            self.read_size = (self.read_size * GROWTH_FACTOR).min(LARGE_READ_BYTES);
        }
    }

    /// Lets go of the memory that a large message needed. Call it between messages.
    #[inline]
    pub fn shrink(&mut self) {
        // Pipelined messages may be waiting, and they are not worth a copy.
        if self.read_size > SMALL_READ_BYTES && self.bytes.is_empty() {
            *self = Self::default();
        }
    }
}
