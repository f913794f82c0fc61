//! A statement with its parameters, and the rows and errors that come back.

use std::error::Error as _;

use tokio_postgres::types::ToSql;

use crate::columns::Row;
use crate::error::Error;

pub(super) struct Statement<'a> {
    pub(super) sql: &'static str,
    pub(super) parameters: Vec<Box<dyn ToSql + Send + Sync + 'a>>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(sql: &'static str) -> Self {
        Self { sql, parameters: Vec::new() }
    }

    /// Adds the next parameter.
    pub(super) fn value(mut self, value: impl ToSql + Send + Sync + 'a) -> Self {
        self.parameters.push(Box::new(value));
        self
    }

    /// Adds the next parameter: an array with one element for each item.
    pub(super) fn array<I, T: ToSql + Send + Sync + 'a>(
        self,
        items: impl IntoIterator<Item = I>,
        element: impl FnMut(I) -> T,
    ) -> Self {
        self.value(items.into_iter().map(element).collect::<Vec<T>>())
    }
}

impl Row for tokio_postgres::Row {
    fn optional_integer(&self, column: usize) -> Result<Option<i64>, Error> {
        self.try_get(column).map_err(failed)
    }

    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, Error> {
        self.try_get(column).map_err(failed)
    }

    fn text(&self, column: usize) -> Result<&str, Error> {
        self.try_get(column).map_err(failed)
    }
}

/// The driver's own message is only the kind of error, such as "db error". A server's detail is left out,
/// because it can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(from_server), _) => from_server.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub(super) fn failed(error: tokio_postgres::Error) -> Error {
    Error::Unavailable(format!("PostgreSQL: {}", describe(&error)))
}
