//! Which functions name which keyspace, worked out from the functions' events.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fissile_resources::{Event, Function, Resource, StateSpec};

use super::ownership::{Change, Keyspace, Owner};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Limits {
    pub(super) max_value_bytes: u32,
    pub(super) max_keys: u32,
    pub(super) default_ttl: Option<Duration>,
}

impl Limits {
    fn of(spec: &StateSpec) -> Self {
        Self {
            max_value_bytes: spec.effective_max_value_bytes(),
            max_keys: spec.effective_max_keys(),
            default_ttl: spec.effective_default_ttl(),
        }
    }

    fn smallest(self, other: Self) -> Self {
        Self {
            max_value_bytes: self.max_value_bytes.min(other.max_value_bytes),
            max_keys: self.max_keys.min(other.max_keys),
            default_ttl: self.default_ttl.into_iter().chain(other.default_ttl).min(),
        }
    }
}

/// A function's namespace and name.
type FunctionKey = (String, String);

/// A function that has state.
#[derive(Clone, PartialEq)]
struct Member {
    keyspace: Keyspace,
    owner: Owner,
    limits: Limits,
}

impl Member {
    fn of(function: &Function) -> Option<Self> {
        let limits = Limits::of(function.spec.state.as_ref()?);
        let retains = function.annotation(StateSpec::RETAIN) == Some("true");
        let owner = Owner { uid: function.uid().into(), retains };
        Some(Self { keyspace: Keyspace::named_by(function)?, owner, limits })
    }
}

/// The functions that name one keyspace.
struct Sharers {
    by_function: HashMap<String, Limits>,
    smallest: Limits,
}

#[derive(Default)]
pub(super) struct Index {
    members: HashMap<FunctionKey, Member>,
    keyspaces: HashMap<Keyspace, Sharers>,
}

impl Index {
    pub(super) fn keyspace_of(&self, namespace: &str, function: &str) -> Option<&Keyspace> {
        Some(&self.members.get(&(namespace.into(), function.into()))?.keyspace)
    }

    /// `None` if no function names the keyspace.
    pub(super) fn limits(&self, keyspace: &Keyspace) -> Option<Limits> {
        Some(self.keyspaces.get(keyspace)?.smallest)
    }

    /// Takes in an event, and returns the changes of ownership that it shows, in order.
    pub(super) fn apply(&mut self, event: &Event<Arc<Function>>) -> Vec<(Keyspace, Change)> {
        match event {
            Event::Listed(functions) => {
                // A listing may come from a store that is yet to be restored, so what it lacks is not erased.
                let listed: HashSet<_> = functions.iter().map(|function| key_of(function)).collect();
                let missing: Vec<_> =
                    self.members.keys().filter(|key| !listed.contains(key)).cloned().collect();
                for key in &missing {
                    self.remove(key);
                }
                functions.iter().flat_map(|function| self.put(function)).collect()
            }
            Event::Applied(function) => self.put(function),
            Event::Deleted(function) => self.delete(function).into_iter().collect(),
        }
    }

    fn put(&mut self, function: &Function) -> Vec<(Keyspace, Change)> {
        let key = key_of(function);
        let new = Member::of(function);
        let mut changes = Vec::new();
        if self.members.get(&key) == new.as_ref() {
            return changes;
        }

        let old = self.remove(&key);
        let new_keyspace = new.as_ref().map(|new| &new.keyspace);
        if let Some(old) = old
            && old.owner.uid == function.uid()
            && Some(&old.keyspace) != new_keyspace
        {
            let release = Change::Release { function: key.1.clone(), uid: old.owner.uid, erases: false };
            changes.push((old.keyspace, release));
        }
        if let Some(new) = new {
            let claim = Change::Claim { function: key.1.clone(), owner: new.owner.clone() };
            changes.push((new.keyspace.clone(), claim));
            self.insert(key, new);
        }
        changes
    }

    fn delete(&mut self, function: &Function) -> Option<(Keyspace, Change)> {
        self.remove(&key_of(function));
        // A function that has only become unreadable is reported as deleted too, but without its spec.
        let Member { keyspace, owner, .. } = Member::of(function)?;
        let erases = !owner.retains && !self.keyspaces.contains_key(&keyspace);
        Some((keyspace, Change::Release { function: function.name().into(), uid: owner.uid, erases }))
    }

    fn insert(&mut self, key: FunctionKey, member: Member) {
        let first = || Sharers { by_function: HashMap::new(), smallest: member.limits };
        let sharers = self.keyspaces.entry(member.keyspace.clone()).or_insert_with(first);
        sharers.by_function.insert(key.1.clone(), member.limits);
        sharers.smallest = sharers.smallest.smallest(member.limits);
        self.members.insert(key, member);
    }

    fn remove(&mut self, key: &FunctionKey) -> Option<Member> {
        let member = self.members.remove(key)?;
        let sharers = self.keyspaces.get_mut(&member.keyspace)?;
        sharers.by_function.remove(&key.1);
        match sharers.by_function.values().copied().reduce(Limits::smallest) {
            Some(smallest) => sharers.smallest = smallest,
            None => _ = self.keyspaces.remove(&member.keyspace),
        }
        Some(member)
    }
}

fn key_of(function: &Function) -> FunctionKey {
    (function.namespace().into(), function.name().into())
}
