//! Lets `jsonpath-rust` read a [`Json`].

use jsonpath_rust::query::queryable::Queryable;

use crate::json::{Json, Node};

impl Queryable for Json {
    fn get(&self, key: &str) -> Option<&Self> {
        self.member(key)
    }

    fn as_array(&self) -> Option<&Vec<Self>> {
        let Node::Array(array) = &self.0 else { return None };
        Some(&array.children)
    }

    fn as_object(&self) -> Option<Vec<(&str, &Self)>> {
        let Node::Object(object) = &self.0 else { return None };
        Some(object.children.iter().map(|(name, value)| (&**name, value)).collect())
    }

    fn as_str(&self) -> Option<&str> {
        Self::as_str(self)
    }

    fn as_i64(&self) -> Option<i64> {
        self.number_text()?.parse().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        self.number_text()?.parse().ok()
    }

    fn as_bool(&self) -> Option<bool> {
        Self::as_bool(self)
    }

    fn null() -> Self {
        Self::NULL
    }
}
