//! What earlier builds made, so that an identical one need not run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use fissile_storage::Digest;
use tokio::sync::OwnedMutexGuard;

use crate::inputs::Inputs;

const REMEMBERED: usize = 16 * 1024;

/// Results stay in their namespace: a builder may put that namespace's credentials to use.
type Key = (String, Inputs);

#[derive(Default)]
pub(crate) struct Results {
    known: Mutex<HashMap<Key, Digest>>,
    turns: Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>,
}

impl Results {
    pub(crate) fn remember(&self, namespace: &str, inputs: Inputs, result: Digest) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= REMEMBERED {
            known.retain(|_, _| fastrand::bool());
        }
        known.insert((namespace.to_owned(), inputs), result);
    }

    pub(crate) fn find(&self, namespace: &str, inputs: &Inputs) -> Option<Digest> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&(namespace.to_owned(), inputs.clone())).copied()
    }

    /// Waits for any identical build that is under way, whose result will then be known.
    pub(crate) async fn turn(&self, namespace: &str, inputs: &Inputs) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let slot = turns.entry((namespace.to_owned(), inputs.clone())).or_default();
            let turn = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&turn);
            turn
        };
        turn.lock_owned().await
    }
}
