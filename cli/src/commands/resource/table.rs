//! How objects are shown to people.

use std::{collections::BTreeMap, fmt::Display};

use anyhow::Result;
use fissile_resources::Resource;
use serde_json::Value;

use crate::{
    json,
    output::{self, Format},
};

/// A kind that has commands.
pub(crate) trait TableRow: Resource {
    /// What messages call an object of the kind.
    const NOUN: &str;
    /// The table's columns, between NAME and NAMESPACE.
    const COLUMNS: &[&str];

    /// One for each of [`Self::COLUMNS`].
    fn cells(&self) -> Vec<String>;

    /// The labels and values that `get` prints below the table. Empty values are left out.
    fn details(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

pub(crate) fn print_objects<T: TableRow>(objects: &[T], format: Format) -> Result<()> {
    let values = objects.iter().map(T::to_json).collect();
    format.print(values, || print_object_table(objects))
}

pub(crate) fn print_object_table<T: TableRow>(objects: &[T]) {
    let header = [&["NAME"], T::COLUMNS, &["NAMESPACE"]].concat();
    output::print_table(&header, objects.iter().map(row));
}

fn row(object: &impl TableRow) -> Vec<String> {
    let mut row = vec![object.name().to_owned()];
    row.extend(object.cells());
    row.push(object.namespace().to_owned());
    row
}

/// The cells of the columns MINCPU, MAXCPU, MINMEMORY and MAXMEMORY.
pub(crate) fn requirement_cells(requirements: &Value) -> [String; 4] {
    [
        json::text(&requirements["requests"]["cpu"]),
        json::text(&requirements["limits"]["cpu"]),
        json::text(&requirements["requests"]["memory"]),
        json::text(&requirements["limits"]["memory"]),
    ]
}

/// A map as one cell, such as `a=1,b=2`.
pub(crate) fn join_pairs(map: &BTreeMap<String, impl Display>, separator: char) -> String {
    let pairs: Vec<_> = map.iter().map(|(key, value)| format!("{key}{separator}{value}")).collect();
    pairs.join(",")
}
