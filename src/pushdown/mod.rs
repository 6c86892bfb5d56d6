//! SQL predicates to MongoDB queries, with no I/O.
//!
//! **The rule:** a translation matches every document whose decoded row would satisfy the predicate, and the scan
//! checks each fetched row again. So a translation may be too wide, but never too narrow.
//!
//! **Why it holds:** nothing is ever negated on the server. `NOT` is moved down to the comparisons, each of which
//! names the values that make it true or false, type by type. Unions and intersections of supersets are supersets.
//! A type whose values cannot be judged by the server, such as text in a number column, is fetched whole by `$type`.
//! So are the types that the column cannot take, so that a filter does not hide a misfit. Arrays are the exception,
//! since `$type: 'array'` defeats an index: they are asked for only where one could satisfy the predicate.

mod filter;
mod numbers;
mod operand;
mod physical;
mod predicate;
mod projection;
mod text;
mod times;

use bson::Document;
use datafusion::logical_expr::Expr;

use self::filter::Filter;
pub(crate) use self::operand::{OBJECT_ID_TIME, column_of};
pub(crate) use self::physical::{implied_by, to_logical};
pub(crate) use self::projection::projection;
use crate::schema::{Column, Rules};

/// With a table's own query of up to 8 MiB, a command stays under the server's 16.
const MAX_QUERY_BYTES: usize = 6 << 20;
/// This one is sent beside the superset.
const MAX_SURE_BYTES: usize = 1 << 20;

/// What a translation must know of the table and its collection.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub columns: &'a [Column],
    pub rules: &'a Rules,
    /// The collection compares strings by a collation, and SQL by their bytes.
    pub collated: bool,
    /// The paths of each index.
    pub indexes: &'a [Vec<String>],
    /// The field of a time series that can only hold a date.
    pub time_field: Option<&'a str>,
}

/// The conjunction of some predicates, as far as the server can tell it.
pub(crate) struct Translation<'a> {
    filter: Filter,
    target: Target<'a>,
}

impl<'a> Target<'a> {
    pub fn new(columns: &'a [Column], rules: &'a Rules) -> Self {
        Self {
            columns,
            rules,
            collated: false,
            indexes: &[],
            time_field: None,
        }
    }

    pub fn translate<'e>(self, predicates: impl IntoIterator<Item = &'e Expr>) -> Translation<'a> {
        let filter = Filter::all(
            predicates
                .into_iter()
                .map(|predicate| self.rows_where(predicate, true)),
        );
        Translation {
            filter,
            target: self,
        }
    }
}

impl Translation<'_> {
    pub fn narrows(&self) -> bool {
        self.filter.narrows()
    }

    /// Matches every document that is wanted. Empty if that is all that can be said.
    pub fn superset(&self) -> Document {
        Some(self.filter.superset(self.target.indexes))
            .filter(|query| fits(query, MAX_QUERY_BYTES))
            .unwrap_or_default()
    }

    /// Matches the wanted documents that hold each column's usual type, and so reads an index in order.
    pub fn usual(&self) -> Document {
        Some(self.filter.usual())
            .filter(|query| fits(query, MAX_QUERY_BYTES))
            .unwrap_or_default()
    }

    /// Matches only documents that are wanted, so that the server can count them.
    pub fn sure(&self) -> Option<Document> {
        self.filter
            .sure()
            .filter(|query| fits(query, MAX_SURE_BYTES))
    }
}

fn fits(query: &Document, bytes: usize) -> bool {
    query.to_vec().is_ok_and(|encoded| encoded.len() <= bytes)
}

/// The conjunction of queries, of which any may be empty.
pub(crate) fn all_of(queries: impl IntoIterator<Item = Document>) -> Document {
    let queries: Vec<_> = queries
        .into_iter()
        .filter(|query| !query.is_empty())
        .collect();
    match <[Document; 1]>::try_from(queries) {
        Ok([only]) => only,
        Err(none) if none.is_empty() => Document::new(),
        Err(several) => bson::doc! { "$and": several },
    }
}
