//! Writes a value at the places that a path names.

use std::{collections::HashSet, ptr};

use jsonpath_rust::parser::model::Segment;

use super::read::selected_children;
use super::{Path, PathError, Step, position};
use crate::json::{Json, Node};

impl Path {
    /// Puts `value` at every place that the path names, and makes the objects that are missing on the way.
    /// A document that is `null` counts as missing. After an error, the document is as it was.
    pub fn write(&self, document: &mut Json, value: Json) -> Result<(), PathError> {
        let refusal = |cause| PathError(format!("nothing can be written at {self}: {cause}"));
        if self.is_singular() {
            let root = Some(&*document).filter(|root| !root.is_null());
            *document = write_at(root, &self.steps, &value).map_err(refusal)?;
            return Ok(());
        }

        let mut places = 0;
        let written = replace_matches(document, document, &self.segments, &mut |found| {
            places += 1;
            write_at(Some(found), &self.steps, &value)
        });
        let written = written.map_err(refusal)?;
        if places == 0 {
            return Err(refusal("it matches nothing".to_owned()));
        }
        *document = written;
        Ok(())
    }
}

fn replace_matches(
    root: &Json,
    value: &Json,
    segments: &[Segment],
    replace: &mut dyn FnMut(&Json) -> Result<Json, String>,
) -> Result<Json, String> {
    let Some((segment, rest)) = segments.split_first() else { return replace(value) };
    // Within one array or object, each child has an address of its own.
    let selected: HashSet<_> =
        selected_children(root, value, segment).into_iter().map(ptr::from_ref).collect();
    value.map_children(|child| {
        let mut new_child = child.clone();
        if matches!(segment, Segment::Descendant(_)) {
            new_child = replace_matches(root, child, segments, replace)?;
        }
        if selected.contains(&ptr::from_ref(child)) {
            new_child = replace_matches(root, &new_child, rest, replace)?;
        }
        Ok(new_child)
    })
}

fn write_at(target: Option<&Json>, steps: &[Step], value: &Json) -> Result<Json, String> {
    let Some((step, rest)) = steps.split_first() else { return Ok(value.clone()) };
    let Some(target) = target else {
        let Step::Member(name) = step else { return Err("there is no array there".to_owned()) };
        return Ok(Json::object([(name.as_str(), write_at(None, rest, value)?)]));
    };

    match (step, &target.0) {
        (Step::Member(name), Node::Object(object)) => {
            let mut members = object.children.clone();
            members.insert(name.as_str().into(), write_at(target.member(name), rest, value)?);
            Ok(Json::from_members(members))
        }
        (Step::Element(index), Node::Array(array)) => {
            let mut elements = array.children.clone();
            let length = elements.len();
            let position =
                position(*index, length).ok_or_else(|| format!("the array has {length} elements"))?;
            elements[position] = write_at(elements.get(position), rest, value)?;
            Ok(elements.into())
        }
        (Step::Member(name), _) => Err(format!("{name:?} would be a member of {}", target.type_name())),
        (Step::Element(index), _) => Err(format!("[{index}] would be an element of {}", target.type_name())),
    }
}
