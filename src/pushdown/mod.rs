//! Translates SQL predicates to MongoDB queries, with no I/O.
//!
//! **The rule:** a translation matches every document whose decoded row would satisfy the
//! predicate, and the scan checks each fetched row again. So a translation may be too wide, but
//! never too narrow.
//!
//! **Why it holds:**
//!
//! - Nothing is ever negated on the server. `NOT` is moved down to the comparisons, each of which
//!   names the values that make it true or false, type by type.
//! - Unions and intersections of supersets are supersets.
//! - A type whose values the server cannot judge, such as text in a number column, is fetched
//!   whole by `$type`.
//! - So are the types that the column cannot take, so that a filter does not hide a misfit.
//! - Arrays are the exception, since `$type: 'array'` defeats an index. They are asked for only
//!   where one could satisfy the predicate.
//!
//! **The steps:** [`predicate`] takes an expression apart into conditions on single columns, and
//! [`columns`] hands each to the module for the column's type. The selections that come back are
//! combined into a [`Filter`], which spells the queries.

mod columns;
mod condition;
mod filter;
mod like;
mod numbers;
mod operand;
mod physical;
mod predicate;
mod projection;
mod query;
mod selection;
#[cfg(test)]
mod tests;
mod text;
mod time_view;
mod times;

use bson::Document;
use datafusion::logical_expr::Expr;

use self::filter::Filter;
pub(crate) use self::operand::column_of;
pub(crate) use self::physical::{implied_by, to_logical};
pub(crate) use self::projection::{projection, projection_document};
pub(crate) use self::query::all_of;
use crate::schema::{Column, Rules};

/// The largest query that is sent. Beside a table's own query of up to 8 MiB, it keeps a command
/// under the server's limit of 16.
const MAX_QUERY_BYTES: usize = 6 << 20;
/// The largest query for the sure documents. It is smaller, since it is sent beside the superset.
const MAX_SURE_BYTES: usize = 1 << 20;

/// What a translation must know of the table and its collection.
#[derive(Clone, Copy)]
pub(crate) struct Translator<'a> {
    pub columns: &'a [Column],
    pub rules: &'a Rules,
    /// Whether the collection compares strings by a collation. SQL compares their bytes.
    pub collated: bool,
    /// The paths of each index.
    pub indexes: &'a [Vec<String>],
    /// The time field of a time series, which can only hold a date.
    pub time_field: Option<&'a str>,
}

impl<'a> Translator<'a> {
    /// A plain collection with no collation and no known index.
    pub fn new(columns: &'a [Column], rules: &'a Rules) -> Self {
        Self {
            columns,
            rules,
            collated: false,
            indexes: &[],
            time_field: None,
        }
    }

    /// Translates the conjunction of `predicates`. What is not understood narrows nothing.
    pub fn translate<'e>(self, predicates: impl IntoIterator<Item = &'e Expr>) -> Translation<'a> {
        let parts = predicates
            .into_iter()
            .map(|predicate| self.rows_where(predicate, true, 0));
        Translation {
            filter: Filter::all(parts),
            target: self,
        }
    }
}

/// The conjunction of some predicates, as far as the server can judge it.
pub(crate) struct Translation<'a> {
    filter: Filter,
    target: Translator<'a>,
}

impl Translation<'_> {
    /// Whether the server can rule out any document.
    pub fn narrows(&self) -> bool {
        self.filter.narrows()
    }

    /// A query that matches every document that is wanted. It is empty if no more can be said.
    pub fn superset(&self) -> Document {
        let query = self.filter.superset(self.target.indexes);
        if_within(MAX_QUERY_BYTES, query).unwrap_or_default()
    }

    /// A query for the wanted documents that hold each column's usual type.
    ///
    /// It has no branch for the other types, so the server can read an index in order for it.
    pub fn usual(&self) -> Document {
        if_within(MAX_QUERY_BYTES, self.filter.usual()).unwrap_or_default()
    }

    /// A query that matches only documents that are wanted, so that the server can count them.
    pub fn sure(&self) -> Option<Document> {
        if_within(MAX_SURE_BYTES, self.filter.sure()?)
    }
}

/// `query`, unless it takes more than `limit` bytes as BSON.
fn if_within(limit: usize, query: Document) -> Option<Document> {
    let bytes = query.to_vec().ok()?.len();
    if bytes > limit {
        tracing::debug!(bytes, limit, "a filter is too large to send to the server");
        return None;
    }
    Some(query)
}
