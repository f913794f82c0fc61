//! As much of WebSocket's framing (RFC 6455, section 5) as it takes to close a connection that is passed on.

const FINAL_FRAGMENT_BIT: u8 = 0x80;
const OPCODE_BITS: u8 = 0x0f;
const CLOSE_OPCODE: u8 = 0x8;
const MASKED_BIT: u8 = 0x80;
/// In place of a payload's length, these say that it follows in two or in eight bytes.
const TWO_BYTE_LENGTH: u8 = 126;
const EIGHT_BYTE_LENGTH: u8 = 127;
const MASK_BYTES: usize = 4;
const MAX_HEADER_BYTES: usize = 2 + 8 + MASK_BYTES;
const GOING_AWAY: u16 = 1001;

/// Why the router ends a tunnel.
#[derive(Clone, Copy)]
pub(super) enum CloseReason {
    Stopping,
    Idle,
    TooLong,
}

impl CloseReason {
    fn payload(self) -> Vec<u8> {
        let text = match self {
            Self::Stopping => "the server is stopping",
            Self::Idle => "the stream was idle for too long",
            Self::TooLong => "the stream reached its maximum duration",
        };
        [&GOING_AWAY.to_be_bytes(), text.as_bytes()].concat()
    }

    pub(super) fn frame_for_caller(self) -> Vec<u8> {
        let payload = self.payload();
        let mut frame = vec![FINAL_FRAGMENT_BIT | CLOSE_OPCODE, payload.len() as u8];
        frame.extend(payload);
        frame
    }

    /// A server accepts only masked frames.
    pub(super) fn frame_for_instance(self) -> Vec<u8> {
        let payload = self.payload();
        let mask = fastrand::u32(..).to_be_bytes();
        let mut frame = vec![FINAL_FRAGMENT_BIT | CLOSE_OPCODE, MASKED_BIT | payload.len() as u8];
        frame.extend(mask);
        frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
        frame
    }
}

/// Follows the frames in one direction of a WebSocket. It checks nothing, so any bytes are accepted.
#[derive(Default)]
pub(super) struct FrameTracker {
    /// The part of a frame's header that has been seen, until all of it has.
    header: [u8; MAX_HEADER_BYTES],
    header_length: usize,
    payload_left: u64,
    has_seen_close: bool,
}

impl FrameTracker {
    pub(super) fn is_between_frames(&self) -> bool {
        self.header_length == 0 && self.payload_left == 0
    }

    /// Whether a whole close frame has gone by.
    pub(super) fn is_closed(&self) -> bool {
        self.has_seen_close && self.is_between_frames()
    }

    pub(super) fn advance(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            bytes = &bytes[self.advance_within_frame(bytes)..];
        }
    }

    /// Follows `bytes` to the end of one frame at most, and returns how many that was.
    pub(super) fn advance_within_frame(&mut self, bytes: &[u8]) -> usize {
        let mut used = 0;
        while self.payload_left == 0 {
            let Some(&byte) = bytes.get(used) else { return used };
            used += 1;
            self.header[self.header_length] = byte;
            self.header_length += 1;

            if let Some(payload_length) = payload_length(&self.header[..self.header_length]) {
                self.has_seen_close |= self.header[0] & OPCODE_BITS == CLOSE_OPCODE;
                self.header_length = 0;
                self.payload_left = payload_length;
                break;
            }
        }

        let payload_bytes = self.payload_left.min((bytes.len() - used) as u64);
        self.payload_left -= payload_bytes;
        used + payload_bytes as usize
    }
}

/// `None` until the header is complete.
fn payload_length(header: &[u8]) -> Option<u64> {
    let [_, second_byte, rest @ ..] = header else { return None };
    let mask_bytes = if second_byte & MASKED_BIT == 0 { 0 } else { MASK_BYTES };
    let length_bytes = &rest[..rest.len().checked_sub(mask_bytes)?];
    match second_byte & !MASKED_BIT {
        TWO_BYTE_LENGTH => Some(u16::from_be_bytes(length_bytes.try_into().ok()?).into()),
        EIGHT_BYTE_LENGTH => Some(u64::from_be_bytes(length_bytes.try_into().ok()?)),
        length => Some(length.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(length: usize, is_masked: bool) -> Vec<u8> {
        let mut frame = match length {
            0..126 => vec![0x82, length as u8],
            126..65536 => [&[0x82, 126], &(length as u16).to_be_bytes()[..]].concat(),
            _ => [&[0x82, 127], &(length as u64).to_be_bytes()[..]].concat(),
        };
        if is_masked {
            frame[1] |= 0x80;
            frame.extend([1, 2, 3, 4]);
        }
        // A payload that looks like close frames must not pass for one.
        frame.extend(std::iter::repeat_n(0x88, length));
        frame
    }

    #[test]
    fn a_frame_ends_at_its_last_byte_and_no_sooner() {
        let mut tracker = FrameTracker::default();
        for length in [0, 1, 125, 126, 65535, 65536] {
            for is_masked in [false, true] {
                let frame = frame(length, is_masked);
                assert_eq!(tracker.advance_within_frame(&frame.repeat(2)), frame.len());
                for (index, byte) in frame.iter().enumerate() {
                    tracker.advance(&[*byte]);
                    assert_eq!(tracker.is_between_frames(), index == frame.len() - 1, "{length} at {index}");
                }
            }
        }
        assert!(!tracker.is_closed());
        tracker.advance(&[frame(3, true), CloseReason::Idle.frame_for_instance()].concat());
        assert!(tracker.is_closed());
    }

    #[test]
    fn any_bytes_are_followed_alike_in_any_pieces() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..300).map(|_| random.u8(..)).collect();
            let mut whole = FrameTracker::default();
            whole.advance(&bytes);
            let mut in_pieces = FrameTracker::default();
            bytes.chunks(random.usize(1..20)).for_each(|piece| in_pieces.advance(piece));
            assert_eq!(
                (whole.header_length, whole.payload_left),
                (in_pieces.header_length, in_pieces.payload_left)
            );
        }
    }
}
