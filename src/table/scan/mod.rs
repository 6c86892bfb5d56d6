//! A scan of a table: what it asks its source for, and its execution.

mod ends;
mod exec;
mod layout;
mod misfits;
mod run;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bson::{Bson, Document};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;

pub(crate) use self::ends::{End, MAX_END_ROWS};
pub(crate) use self::exec::ScanExec;
use self::layout::Layout;
pub(crate) use self::misfits::Ledger;
pub use self::misfits::MaxErrors;
use crate::files::Location;
use crate::pushdown::{Target, projection};
use crate::schema::infer::Profile;
use crate::schema::{Column, OnError, Rules};
use crate::source::server::Share;
use crate::source::{Dataset, OpenDataset};

/// The server spends more on cutting fields out than on sending them, unless that spares a good part of the bytes.
const WORTH_PROJECTING_SHARE: f64 = 0.8;
const ALWAYS_PROJECT_BELOW_BYTES: u64 = 16 << 20;

/// What a table reads, and by which rules.
#[derive(Clone, Debug)]
pub(crate) struct TableSpec {
    pub source: Dataset,
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    pub rules: Rules,
    pub max_errors: Option<MaxErrors>,
    pub rejects: Option<Location>,
    pub pushdown: bool,
    /// The documents that were looked at when the table was made.
    pub profile: Arc<Profile>,
    /// Tells this table from others in an error.
    pub id: u64,
}

#[derive(Clone)]
pub(crate) struct Scan {
    pub statement: Arc<crate::statement::StatementContext>,
    pub table: Arc<TableSpec>,
    pub source: OpenDataset,
    /// The output, in terms of the table's columns.
    pub projection: ProjectionExprs,
    /// The same conjunction twice: to translate, and to check each row with.
    pub filters: Vec<Expr>,
    pub recheck: Option<Arc<dyn PhysicalExpr>>,
    pub limit: Option<usize>,
    /// If there are any, only the rows at these ends of an order are needed.
    pub ends: Vec<End>,
    /// Predicates on the output that are known only once the plan runs, and that it checks itself.
    pub late_filters: Vec<Arc<dyn PhysicalExpr>>,
}

impl Scan {
    fn target(&self) -> Target<'_> {
        let target = Target::new(&self.table.columns, &self.table.rules);
        match self.source.collections() {
            [only] => Target {
                collated: only.collated,
                indexes: &only.indexes,
                time_field: only.time_field.as_deref(),
                ..target
            },
            members => Target {
                collated: members.iter().any(|member| member.collated),
                ..target
            },
        }
    }

    fn share(&self) -> Option<&Share> {
        self.source.collections().first()?.reading.share.as_ref()
    }

    /// The share of the source's bytes that the layout reads.
    fn share_read(&self, layout: &Layout) -> f64 {
        let profile = &self.table.profile;
        let Some(paths) = projection(&layout.columns).filter(|_| profile.present > 0) else {
            return 1.0;
        };
        let bytes = paths.iter().filter_map(|path| {
            profile
                .at(&path.0)
                .map(|seen| seen.bytes + seen.present * (path.to_string().len() as u64 + 2))
        });
        (bytes.sum::<u64>() as f64 / profile.bytes as f64).min(1.0)
    }

    fn fields_to_fetch(&self, layout: &Layout) -> Option<Document> {
        let small = self
            .source
            .bytes()
            .is_none_or(|bytes| bytes < ALWAYS_PROJECT_BELOW_BYTES);
        let useful = self.table.pushdown
            && self.table.rejects.is_none()
            && (small
                || self.table.profile.present == 0
                || self.share_read(layout) < WORTH_PROJECTING_SHARE);
        Some(
            projection(&layout.columns)
                .filter(|_| useful)?
                .iter()
                .map(|path| (path.to_string(), Bson::Int32(1)))
                .collect(),
        )
    }

    /// The limit, where each document that the server sends is a row.
    fn server_limit(&self) -> Option<usize> {
        self.limit.filter(|_| {
            self.table.pushdown
                && self.recheck.is_none()
                && self.table.rules.on_error != OnError::Skip
        })
    }

    /// Where only the number of rows is asked for: the documents that the server can count by itself.
    fn countable(&self) -> Option<Document> {
        let only_rows = self.projection.as_ref().is_empty()
            && self.limit.is_none()
            && !self.source.collections().is_empty()
            && self.share().is_none_or(|share| share.range.is_none());
        (only_rows && self.table.pushdown && self.table.rules.on_error != OnError::Skip)
            .then(|| self.target().translate(&self.filters).sure())?
    }
}
