//! The objects of one kind, found by their own names or by the names that they refer to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fissile_executor::Name;
use fissile_resources::{Event, Resource};

pub(super) struct Index<T> {
    objects: HashMap<Name, Arc<T>>,
    /// For each name that is referred to, the objects that do so.
    referrers: HashMap<Name, HashSet<Name>>,
    references: fn(&T) -> Vec<&str>,
    is_listed: bool,
}

/// An object before and after an event.
pub(super) struct Update<T> {
    pub(super) name: Name,
    pub(super) old: Option<Arc<T>>,
    pub(super) new: Option<Arc<T>>,
}

/// An object, or the part of one that is worth keeping.
pub(super) trait Named {
    fn full_name(&self) -> Name;
}

impl<T: Resource> Named for T {
    fn full_name(&self) -> Name {
        Name::of(self)
    }
}

impl<T: Named> Index<T> {
    /// `references` gives the names, in its own namespace, that an object refers to.
    pub(super) fn new(references: fn(&T) -> Vec<&str>) -> Self {
        Self { objects: HashMap::new(), referrers: HashMap::new(), references, is_listed: false }
    }

    /// Whether the first listing has come.
    pub(super) fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub(super) fn get(&self, name: &Name) -> Option<&Arc<T>> {
        self.objects.get(name)
    }

    pub(super) fn referring_to(&self, name: &Name) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        self.referrers.get(name).into_iter().flatten().filter_map(|referrer| self.objects.get(referrer))
    }

    pub(super) fn is_referred_to(&self, name: &Name) -> bool {
        self.referrers.contains_key(name)
    }

    /// The names that an object refers to. No object refers to none.
    pub(super) fn references_of(&self, object: Option<&T>) -> Vec<Name> {
        let Some(object) = object else { return Vec::new() };
        let names = (self.references)(object).into_iter().filter(|name| !name.is_empty());
        let own_name = object.full_name();
        names.map(|name| own_name.sibling(name)).collect()
    }

    pub(super) fn apply(&mut self, event: Event<Arc<T>>) -> Vec<Update<T>> {
        match event {
            Event::Applied(object) => vec![self.set(object.full_name(), Some(object))],
            Event::Deleted(object) => vec![self.set(object.full_name(), None)],
            Event::Listed(objects) => {
                self.is_listed = true;
                let mut gone: HashSet<Name> = self.objects.keys().cloned().collect();
                let mut updates = Vec::new();
                for object in objects {
                    let name = object.full_name();
                    gone.remove(&name);
                    updates.push(self.set(name, Some(object)));
                }
                updates.extend(gone.into_iter().map(|name| self.set(name, None)));
                updates
            }
        }
    }

    fn set(&mut self, name: Name, new: Option<Arc<T>>) -> Update<T> {
        let old = match &new {
            Some(object) => self.objects.insert(name.clone(), object.clone()),
            None => self.objects.remove(&name),
        };
        for reference in self.references_of(old.as_deref()) {
            if let Some(referrers) = self.referrers.get_mut(&reference) {
                referrers.remove(&name);
                if referrers.is_empty() {
                    self.referrers.remove(&reference);
                }
            }
        }
        for reference in self.references_of(new.as_deref()) {
            self.referrers.entry(reference).or_default().insert(name.clone());
        }
        Update { name, old, new }
    }
}
