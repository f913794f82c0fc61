//! A JSON value whose parts are shared between its copies.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::decimal::Decimal;

pub(crate) type Members = IndexMap<Arc<str>, Json>;

/// A JSON value.
///
/// Unlike `serde_json::Value`, it keeps numbers as they were written, so none is ever rounded. A clone
/// costs the same at any size, and so do [`size`](Self::size) and [`depth`](Self::depth).
#[derive(Clone, Default)]
pub struct Json(pub(crate) Node);

#[derive(Clone, Default)]
pub(crate) enum Node {
    #[default]
    Null,
    Bool(bool),
    Number(Arc<RawValue>),
    String(Arc<str>),
    Array(Arc<Container<Vec<Json>>>),
    Object(Arc<Container<Members>>),
}

pub(crate) struct Container<T> {
    pub(crate) children: T,
    size: u64,
    depth: u32,
}

impl Json {
    /// `null`.
    pub const NULL: Self = Self(Node::Null);
    /// The largest [`size`](Self::size) of a workflow's document.
    pub const MAX_SIZE: u64 = 8 << 20;
    /// The deepest nesting of arrays and objects that is read.
    pub const MAX_DEPTH: u32 = 100;

    /// An object. Of two members with one name, the later counts.
    pub fn object<K: Into<Arc<str>>>(members: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::from_members(members.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub(crate) fn from_members(children: Members) -> Self {
        let sizes = children.iter().map(|(name, value)| value.size().saturating_add(name.len() as u64 + 4));
        let size = sizes.fold(2, u64::saturating_add);
        let depth = 1 + children.values().map(Self::depth).max().unwrap_or(0);
        Self(Node::Object(Arc::new(Container { children, size, depth })))
    }

    /// About how long its text is. Escapes are not counted.
    pub fn size(&self) -> u64 {
        match &self.0 {
            Node::Null | Node::Bool(_) => 4,
            Node::Number(text) => text.get().len() as u64,
            Node::String(text) => text.len() as u64 + 2,
            Node::Array(array) => array.size,
            Node::Object(object) => object.size,
        }
    }

    /// How deeply its arrays and objects are nested. It is 0 for any other value.
    pub fn depth(&self) -> u32 {
        match &self.0 {
            Node::Array(array) => array.depth,
            Node::Object(object) => object.depth,
            _ => 0,
        }
    }

    /// Its type, as a message names it: `a string`, for example.
    pub fn type_name(&self) -> &'static str {
        match &self.0 {
            Node::Null => "null",
            Node::Bool(_) => "a boolean",
            Node::Number(_) => "a number",
            Node::String(_) => "a string",
            Node::Array(_) => "an array",
            Node::Object(_) => "an object",
        }
    }

    /// Whether it is `null`.
    pub fn is_null(&self) -> bool {
        matches!(self.0, Node::Null)
    }

    /// The boolean that it is.
    pub fn as_bool(&self) -> Option<bool> {
        let Node::Bool(value) = self.0 else { return None };
        Some(value)
    }

    /// The string that it is.
    pub fn as_str(&self) -> Option<&str> {
        let Node::String(text) = &self.0 else { return None };
        Some(text)
    }

    /// The number that it is.
    pub fn as_decimal(&self) -> Option<Decimal> {
        Decimal::parse(self.number_text()?)
    }

    /// The array that it is.
    pub fn as_array(&self) -> Option<&[Self]> {
        let Node::Array(array) = &self.0 else { return None };
        Some(&array.children)
    }

    /// The member of this name, if it is an object that has one.
    pub fn member(&self, name: &str) -> Option<&Self> {
        let Node::Object(object) = &self.0 else { return None };
        object.children.get(name)
    }

    /// An array's elements, or the values of an object's members.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        let object = if let Node::Object(object) = &self.0 { Some(&object.children) } else { None };
        self.as_array().into_iter().flatten().chain(object.into_iter().flat_map(IndexMap::values))
    }

    /// A copy in which each child is replaced.
    pub(crate) fn map_children<E>(
        &self,
        mut replace: impl FnMut(&Self) -> Result<Self, E>,
    ) -> Result<Self, E> {
        Ok(match &self.0 {
            Node::Array(array) => array.children.iter().map(replace).collect::<Result<Vec<_>, E>>()?.into(),
            Node::Object(object) => {
                let members = object.children.iter().map(|(name, value)| Ok((name.clone(), replace(value)?)));
                Self::from_members(members.collect::<Result<_, E>>()?)
            }
            _ => self.clone(),
        })
    }

    pub(crate) fn number_text(&self) -> Option<&str> {
        let Node::Number(text) = &self.0 else { return None };
        Some(text.get())
    }
}

impl From<Vec<Self>> for Json {
    fn from(children: Vec<Self>) -> Self {
        let size = children.iter().map(|child| child.size().saturating_add(1)).fold(2, u64::saturating_add);
        let depth = 1 + children.iter().map(Self::depth).max().unwrap_or(0);
        Self(Node::Array(Arc::new(Container { children, size, depth })))
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self(Node::String(text.into()))
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self(Node::String(text.into()))
    }
}

impl From<bool> for Json {
    fn from(value: bool) -> Self {
        Self(Node::Bool(value))
    }
}

/// Numbers are equal if their values are, and the order of an object's members doesn't matter.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Node::Null, Node::Null) => true,
            (Node::Bool(one), Node::Bool(other)) => one == other,
            (Node::Number(_), Node::Number(_)) => self.as_decimal() == other.as_decimal(),
            (Node::String(one), Node::String(other)) => one == other,
            (Node::Array(one), Node::Array(other)) => one.children == other.children,
            (Node::Object(one), Node::Object(other)) => one.children == other.children,
            _ => false,
        }
    }
}
