//! Finds the values that a path matches.

use std::{collections::HashSet, ops::ControlFlow, ptr, slice};

use jsonpath_rust::parser::model::{JpQuery, Segment, Selector};
use jsonpath_rust::query::js_path_process;

use super::{Path, Step, position};
use crate::json::Json;

type Visit<'a, 'v> = &'v mut dyn FnMut(&'a Json) -> ControlFlow<()>;

impl Path {
    /// The first value that it matches.
    pub fn first<'a>(&self, document: &'a Json) -> Option<&'a Json> {
        let mut found = None;
        _ = walk(document, document, &self.segments, &mut |value| {
            found = self.follow_steps(value);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found
    }

    /// Whether it matches more than one value.
    pub fn matches_several(&self, document: &Json) -> bool {
        let mut count = 0;
        let walked = walk(document, document, &self.segments, &mut |value| {
            count += usize::from(self.follow_steps(value).is_some());
            if count > 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        walked.is_break()
    }

    /// The array of every value that it matches, or `None` if that would be larger than `max_size`.
    pub fn all(&self, document: &Json, max_size: u64) -> Option<Json> {
        let mut found = Vec::new();
        let mut size = 0_u64;
        let walked = walk(document, document, &self.segments, &mut |value| {
            if let Some(value) = self.follow_steps(value) {
                size = size.saturating_add(value.size() + 1);
                found.push(value.clone());
            }
            if size > max_size { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        walked.is_continue().then(|| found.into())
    }

    fn follow_steps<'a>(&self, start: &'a Json) -> Option<&'a Json> {
        self.steps.iter().try_fold(start, |value, step| match step {
            Step::Member(name) => value.member(name),
            Step::Element(index) => element(value, *index),
        })
    }
}

fn walk<'a>(root: &'a Json, value: &'a Json, segments: &[Segment], visit: Visit<'a, '_>) -> ControlFlow<()> {
    let Some((segment, rest)) = segments.split_first() else { return visit(value) };
    for child in selected_children(root, value, segment) {
        walk(root, child, rest, visit)?;
    }
    if matches!(segment, Segment::Descendant(_)) {
        for child in value.children() {
            walk(root, child, segments, visit)?;
        }
    }
    ControlFlow::Continue(())
}

/// The children of one value that a segment's selectors match.
pub(super) fn selected_children<'a>(root: &'a Json, value: &'a Json, segment: &Segment) -> Vec<&'a Json> {
    let selectors = match segment {
        Segment::Descendant(inner) => return selected_children(root, value, inner),
        Segment::Selector(selector) => slice::from_ref(selector),
        Segment::Selectors(selectors) => selectors,
    };
    let mut children = Vec::new();
    for selector in selectors {
        match selector {
            Selector::Name(name) => children.extend(value.member(name)),
            Selector::Index(index) => children.extend(element(value, *index)),
            Selector::Wildcard => children.extend(value.children()),
            _ if value.depth() == 0 => {}
            Selector::Slice(..) => children.extend(select(value, [selector.clone()])),
            Selector::Filter(_) => {
                // `syntax` has made each `$` in the filter `$[0]`. The copy of the value shares its children.
                let pair = Json::from(vec![root.clone(), value.clone()]);
                let matches: HashSet<_> =
                    select(&pair, [Selector::Index(1), selector.clone()]).map(ptr::from_ref).collect();
                children.extend(value.children().filter(|child| matches.contains(&ptr::from_ref(*child))));
            }
        }
    }
    children
}

fn select<const N: usize>(value: &Json, selectors: [Selector; N]) -> impl Iterator<Item = &Json> {
    let query = JpQuery::new(selectors.map(Segment::Selector).into());
    js_path_process(&query, value).unwrap_or_default().into_iter().map(|found| found.val)
}

fn element(value: &Json, index: i64) -> Option<&Json> {
    let elements = value.as_array()?;
    elements.get(position(index, elements.len())?)
}
