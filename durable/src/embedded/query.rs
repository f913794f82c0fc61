//! Runs one statement on SQLite.

use rusqlite::{Connection, Params};

use crate::columns::Row;
use crate::error::Error;

pub(super) fn failed(error: impl ToString) -> Error {
    Error::Unavailable(error.to_string())
}

impl Row for rusqlite::Row<'_> {
    fn optional_integer(&self, column: usize) -> Result<Option<i64>, Error> {
        self.get(column).map_err(failed)
    }

    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, Error> {
        self.get_ref(column).map_err(failed)?.as_blob_or_null().map_err(failed)
    }

    fn text(&self, column: usize) -> Result<&str, Error> {
        self.get_ref(column).map_err(failed)?.as_str().map_err(failed)
    }
}

pub(super) fn execute(connection: &Connection, sql: &str, parameters: impl Params) -> Result<(), Error> {
    connection.prepare_cached(sql).map_err(failed)?.execute(parameters).map_err(failed)?;
    Ok(())
}

/// Passes rows to `visit` for as long as it returns true.
pub(super) fn scan(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    visit: &mut dyn FnMut(&dyn Row) -> Result<bool, Error>,
) -> Result<(), Error> {
    let mut statement = connection.prepare_cached(sql).map_err(failed)?;
    let mut rows = statement.query(parameters).map_err(failed)?;
    while let Some(row) = rows.next().map_err(failed)? {
        if !visit(row)? {
            break;
        }
    }
    Ok(())
}

pub(super) fn all<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    decode: fn(&dyn Row) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let mut decoded = Vec::new();
    scan(connection, sql, parameters, &mut |row| {
        decoded.push(decode(row)?);
        Ok(true)
    })?;
    Ok(decoded)
}

/// For a query that has at most one row.
pub(super) fn one<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    decode: fn(&dyn Row) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    Ok(all(connection, sql, parameters, decode)?.pop())
}
