//! One endpoint's admission state, in a single atomic word.
//!
//! The count, the limit and the closed bit change together, so a lease can't slip in after a
//! drain or a decrease, and whoever brings the count down knows that it did.

use std::sync::atomic::Ordering::SeqCst;

use super::sync::AtomicU64;

const COUNT_BITS: u32 = 20;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
const CLOSED: u64 = 1 << (2 * COUNT_BITS);
const SPENT: u64 = CLOSED << 1;
/// The top bits count completions, and wrap.
const COMPLETED_SHIFT: u32 = 2 * COUNT_BITS + 2;

#[derive(Debug)]
pub(crate) struct Slots {
    word: AtomicU64,
    /// [`SPENT`] on a single-use endpoint, else 0.
    on_take: u64,
}

/// A reading of [`Slots`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct State(u64);

impl State {
    pub(crate) fn running(self) -> u32 {
        (self.0 & COUNT_MASK) as u32
    }

    pub(crate) fn limit(self) -> u32 {
        (self.0 >> COUNT_BITS & COUNT_MASK) as u32
    }

    /// Neither drained nor used up.
    pub(crate) fn is_open(self) -> bool {
        self.0 & (CLOSED | SPENT) == 0
    }

    pub(crate) fn is_closed(self) -> bool {
        self.0 & CLOSED != 0
    }

    /// Only meaningful as the argument of a later [`Self::completed_since`].
    pub(crate) fn completed(self) -> u32 {
        (self.0 >> COMPLETED_SHIFT) as u32
    }

    pub(crate) fn completed_since(self, earlier: u32) -> u32 {
        self.completed().wrapping_sub(earlier) & (u64::MAX >> COMPLETED_SHIFT) as u32
    }
}

impl Slots {
    /// Starts with no slots.
    pub(crate) fn new(single_use: bool) -> Self {
        Self { word: AtomicU64::new(0), on_take: if single_use { SPENT } else { 0 } }
    }

    pub(crate) fn state(&self) -> State {
        State(self.word.load(SeqCst))
    }

    pub(crate) fn take(&self) -> bool {
        let take = |word| {
            let state = State(word);
            (state.is_open() && state.running() < state.limit()).then_some((word + 1) | self.on_take)
        };
        self.word.fetch_update(SeqCst, SeqCst, take).is_ok()
    }

    /// Frees a slot whose request ran. Returns the state before.
    pub(crate) fn release(&self) -> State {
        State(self.word.fetch_add((1 << COMPLETED_SHIFT) - 1, SeqCst))
    }

    /// Undoes a [`Self::take`] whose request never reached the instance. Returns the state before.
    pub(crate) fn put_back(&self) -> State {
        State(self.word.fetch_sub(1 + self.on_take, SeqCst))
    }

    /// Sets the limit and undoes [`Self::close`]. Returns the state before.
    pub(crate) fn open(&self, limit: u32) -> State {
        let limit = u64::from(limit).min(COUNT_MASK) << COUNT_BITS;
        let open = |word| Some(word & !(CLOSED | COUNT_MASK << COUNT_BITS) | limit);
        State(self.word.fetch_update(SeqCst, SeqCst, open).unwrap_or_else(|word| word))
    }

    pub(crate) fn close(&self) {
        self.word.fetch_or(CLOSED, SeqCst);
    }
}
