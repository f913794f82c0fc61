//! All the triggers, indexed so that a change costs only what it affects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use fissile_executor::Name;
use fissile_protocol::feed::{Change, Route, change::Kind};
use fissile_resources::{HttpTrigger, Resource};

use super::admit::{Refusal, Verdict, admit};

/// Host, template, and whether that is a prefix. Only routes with the same can conflict.
type Place = (String, String, bool);

struct Entry {
    uid: String,
    generation: i64,
    route: Result<Route, Refusal>,
    verdict: Option<Verdict>,
}

#[derive(Default)]
pub(super) struct Table {
    triggers: HashMap<Name, Entry>,
    functions: HashSet<Name>,
    by_function: HashMap<Name, BTreeSet<Name>>,
    /// Oldest first, which is how routers break ties.
    by_place: HashMap<Place, BTreeSet<(i64, Name)>>,
    stale: BTreeSet<Name>,
    changes: Vec<Change>,
}

impl Table {
    pub(super) fn snapshot(&self) -> Vec<Change> {
        let routes = self.triggers.values().filter_map(|entry| entry.route.clone().ok());
        routes.map(|route| Kind::PutRoute(route).into()).collect()
    }

    pub(super) fn replace_triggers(&mut self, triggers: &[HttpTrigger]) {
        let present: HashSet<_> = triggers.iter().map(Name::of).collect();
        let gone: Vec<_> = self.triggers.keys().filter(|name| !present.contains(name)).cloned().collect();
        gone.iter().for_each(|name| self.remove_trigger(name));
        triggers.iter().for_each(|trigger| self.put_trigger(trigger));
    }

    pub(super) fn put_trigger(&mut self, trigger: &HttpTrigger) {
        let (name, uid, generation) = (Name::of(trigger), trigger.uid(), trigger.generation());
        if self.triggers.get(&name).is_some_and(|old| old.uid == uid && old.generation == generation) {
            return;
        }
        let (old, route) = (self.unlink(&name), admit(trigger));
        match &route {
            Ok(route) => {
                for function in functions(route) {
                    self.by_function.entry(function).or_default().insert(name.clone());
                }
                self.by_place.entry(place(route)).or_default().insert((route.created, name.clone()));
                self.changes.push(Kind::PutRoute(route.clone()).into());
            }
            Err(_) => self.changes.extend(old.map(|old| Kind::RemoveRoute(old.id).into())),
        }
        self.triggers.insert(name.clone(), Entry { uid: uid.to_owned(), generation, route, verdict: None });
        self.touch(&name);
    }

    pub(super) fn remove_trigger(&mut self, name: &Name) {
        let old = self.unlink(name);
        self.changes.extend(old.map(|old| Kind::RemoveRoute(old.id).into()));
    }

    pub(super) fn replace_functions(&mut self, present: HashSet<Name>) {
        for name in self.functions.symmetric_difference(&present).cloned().collect::<Vec<_>>() {
            self.set_function(name.clone(), present.contains(&name));
        }
    }

    pub(super) fn set_function(&mut self, name: Name, exists: bool) {
        let changed = if exists { self.functions.insert(name.clone()) } else { self.functions.remove(&name) };
        let users = self.by_function.get(&name).filter(|_| changed).cloned();
        users.into_iter().flatten().for_each(|trigger| self.touch(&trigger));
    }

    /// What routers must be told, and the verdicts that have changed.
    pub(super) fn flush(&mut self) -> (Vec<Change>, Vec<(Name, Verdict)>) {
        let mut verdicts = Vec::new();
        for name in std::mem::take(&mut self.stale) {
            let Some(entry) = self.triggers.get(&name) else { continue };
            let refusal =
                entry.route.as_ref().map_or_else(|it| Some(it.clone()), |route| self.judge(&name, route));
            let verdict = Verdict { uid: entry.uid.clone(), generation: entry.generation, refusal };
            if let Some(entry) =
                self.triggers.get_mut(&name).filter(|it| it.verdict.as_ref() != Some(&verdict))
            {
                entry.verdict = Some(verdict.clone());
                verdicts.push((name, verdict));
            }
        }
        (std::mem::take(&mut self.changes), verdicts)
    }

    /// Routers come to the same conclusions by themselves, so these routes stay on the feed.
    fn judge(&self, name: &Name, route: &Route) -> Option<Refusal> {
        if let Some(function) = self.missing_function(route) {
            return Some(Refusal::new("FunctionNotFound", format!("function {:?} not found", function.name)));
        }
        let older = self.by_place.get(&place(route))?.iter().take_while(|(_, other)| other != name);
        let mut rivals = older.filter_map(|(_, other)| self.triggers.get(other)?.route.as_ref().ok());
        rivals.find_map(|rival| {
            let method = rival.methods.iter().find(|method| route.methods.contains(method))?;
            let message = format!("{method} {} is served by the older trigger {}", route.path, rival.id);
            self.missing_function(rival).is_none().then(|| Refusal::new("RouteConflict", message))
        })
    }

    fn missing_function(&self, route: &Route) -> Option<Name> {
        functions(route).find(|function| !self.functions.contains(function))
    }

    /// Marks a trigger, and those that it may shadow, to be judged again.
    fn touch(&mut self, name: &Name) {
        let route = self.triggers.get(name).and_then(|entry| entry.route.as_ref().ok());
        let rivals = route.and_then(|route| self.by_place.get(&place(route)));
        self.stale.extend(rivals.into_iter().flatten().map(|(_, rival)| rival).chain([name]).cloned());
    }

    /// Forgets a trigger, and returns the route that routers have for it.
    fn unlink(&mut self, name: &Name) -> Option<Route> {
        self.touch(name);
        let route = self.triggers.remove(name)?.route.ok()?;
        functions(&route).for_each(|function| remove(&mut self.by_function, &function, name));
        remove(&mut self.by_place, &place(&route), &(route.created, name.clone()));
        Some(route)
    }
}

fn place(route: &Route) -> Place {
    (route.host.to_ascii_lowercase(), route.path.clone(), route.prefix)
}

fn functions(route: &Route) -> impl Iterator<Item = Name> {
    route.targets.iter().filter_map(|target| target.function.as_ref().map(Name::from))
}

fn remove<K: Hash + Eq, V: Ord>(index: &mut HashMap<K, BTreeSet<V>>, key: &K, value: &V) {
    if index.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
        index.remove(key);
    }
}
