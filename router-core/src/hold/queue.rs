//! One function's first-in, first-out line of held requests.
//!
//! No wake-up is lost because both sides write, fence, then read: a waiter joins the line and
//! then looks for a slot, while whoever frees a slot then looks at the line. At least one of the
//! two sees the other. Any number of threads may hand slots over at once.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use once_cell::race::OnceBox;

use super::sync::{AtomicBool, AtomicU64, AtomicUsize, SWEEP_FLOOR, SegQueue, fence, oneshot};

/// Where a queue gets what it hands to its waiters.
pub(crate) trait Supply<G> {
    fn take(&self) -> Option<G>;

    /// Returns a grant that no waiter used.
    fn put_back(&self, grant: G);
}

pub(crate) struct Queue<G> {
    /// Waiters that are neither served nor cancelled.
    held: AtomicUsize,
    /// Most functions never queue, and a line is several cache lines.
    line: OnceBox<Line<G>>,
}

struct Line<G> {
    /// The survivors of the last sweep. All are older than anyone in `fresh`.
    swept: SegQueue<Waiter<G>>,
    fresh: SegQueue<Waiter<G>>,
    cancelled_since_sweep: AtomicUsize,
    sweeping: AtomicBool,
    /// No waiter joined before this time.
    oldest: AtomicU64,
}

struct Waiter<G> {
    grant: oneshot::Sender<G>,
    joined: u64,
}

impl<G> Queue<G> {
    pub(crate) fn new() -> Self {
        Self { held: AtomicUsize::new(0), line: OnceBox::new() }
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(SeqCst)
    }

    pub(crate) fn was_ever_used(&self) -> bool {
        self.line.get().is_some()
    }

    /// A time, as given to [`Self::join`], that is no later than the oldest waiter's.
    pub(crate) fn oldest(&self) -> Option<u64> {
        self.line.get().filter(|_| self.held() > 0).map(|line| line.oldest.load(Relaxed))
    }

    /// Joins the line unless it holds `bound` waiters already. Unless it yields its grant, the
    /// ticket must be passed to [`Self::leave`].
    pub(crate) fn join(
        &self,
        bound: usize,
        now: u64,
        supply: &impl Supply<G>,
    ) -> Option<oneshot::Receiver<G>> {
        let line = self.line.get_or_init(|| Box::new(Line::new()));
        let ahead = self.held.fetch_update(SeqCst, SeqCst, |held| (held < bound).then_some(held + 1)).ok()?;
        if ahead == 0 {
            line.oldest.store(now, Relaxed);
        }
        let (grant, ticket) = oneshot::channel();
        line.fresh.push(Waiter { grant, joined: now });
        self.hand_over(supply);
        Some(ticket)
    }

    /// Gives up a place. A grant that arrived in the meantime goes to the next waiter.
    pub(crate) fn leave(&self, ticket: &mut oneshot::Receiver<G>, supply: &impl Supply<G>) {
        ticket.close();
        if let Ok(grant) = ticket.try_recv() {
            supply.put_back(grant);
        } else if let Some(line) = self.line.get() {
            let held = self.held.fetch_sub(1, SeqCst) - 1;
            // Sweeping once the dead outnumber the living costs O(1) for each cancellation.
            if line.cancelled_since_sweep.fetch_add(1, Relaxed) + 1 >= held.max(SWEEP_FLOOR) {
                line.sweep();
            }
        }
        self.hand_over(supply);
    }

    /// Serves the oldest waiters while supply lasts. Call it after anything that adds supply.
    pub(crate) fn hand_over(&self, supply: &impl Supply<G>) {
        loop {
            fence(SeqCst);
            if self.held() == 0 {
                return;
            }
            // During a sweep the order is in the sweeper's hands, and it hands over afterwards.
            let Some(line) = self.line.get().filter(|line| !line.sweeping.load(SeqCst) && !line.is_empty())
            else {
                return;
            };
            let Some(grant) = supply.take() else { return };
            match line.deliver(grant) {
                Ok(()) => _ = self.held.fetch_sub(1, SeqCst),
                // Someone may have joined and found no slot while we had this one, so look again.
                Err(grant) => supply.put_back(grant),
            }
        }
    }

    /// Waiters in memory, cancelled ones included.
    #[cfg(test)]
    pub(crate) fn stored(&self) -> usize {
        self.line.get().map_or(0, |line| line.swept.len() + line.fresh.len())
    }
}

impl<G> Line<G> {
    fn new() -> Self {
        Self {
            swept: SegQueue::new(),
            fresh: SegQueue::new(),
            cancelled_since_sweep: AtomicUsize::new(0),
            sweeping: AtomicBool::new(false),
            oldest: AtomicU64::new(0),
        }
    }

    fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.swept.is_empty()
    }

    fn pop(&self) -> Option<Waiter<G>> {
        self.swept.pop().or_else(|| self.fresh.pop())
    }

    fn deliver(&self, mut grant: G) -> Result<(), G> {
        while let Some(waiter) = self.pop() {
            self.oldest.store(waiter.joined, Relaxed);
            match waiter.grant.send(grant) {
                Ok(()) => return Ok(()),
                Err(unwanted) => grant = unwanted,
            }
        }
        Err(grant)
    }

    /// Drops cancelled waiters, which would otherwise pile up while no slot frees.
    ///
    /// A hand-over that was already under way may serve a waiter behind those that we hold. That
    /// one grant is out of order, and nobody is stranded.
    fn sweep(&self) {
        if self.sweeping.swap(true, SeqCst) {
            return;
        }
        self.cancelled_since_sweep.store(0, Relaxed);
        let stored = (0..self.swept.len() + self.fresh.len()).map_while(|_| self.pop());
        let living: Vec<_> = stored.filter(|waiter| !waiter.grant.is_closed()).collect();
        if let Some(first) = living.first() {
            self.oldest.store(first.joined, Relaxed);
        }
        living.into_iter().for_each(|waiter| self.swept.push(waiter));
        self.sweeping.store(false, SeqCst);
    }
}
