//! Top-N, min and max through an index.
//!
//! **The rule:** the server's order is never trusted, since it differs from SQL's on nulls, NaN,
//! numeric text, arrays and collations. It only proposes documents. If `n` of them decode to rows
//! that pass the filter, no row beyond the worst of those can be among the first `n`, whatever
//! order they came in. So the scan gives those documents, then all others within that bound, and
//! DataFusion sorts. A poor proposal costs time, never a row.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{SortOptions, concat, sort_limit};
use bson::{Bson, Document, doc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::{Layout, Scan};
use crate::error::Result;
use crate::pushdown::{all_of, column_of};
use crate::raw::Batch;
use crate::raw::id::Id;
use crate::schema::Origin;
use crate::source::server::{Collection, Find};

/// The most rows that an [`End`] may have, since the proposed documents are held in memory.
pub(crate) const MAX_END_ROWS: usize = 10_000;

/// The first `rows` rows in the order of `key`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct End<Compiled = Arc<dyn PhysicalExpr>> {
    pub key: Expr,
    /// `key` as a physical expression. A logical plan has none yet, and holds `()` here.
    pub compiled: Compiled,
    pub order: SortOptions,
    pub rows: usize,
}

impl End {
    /// The predicate for the rows that come no later than those with the key `worst`.
    fn up_to(&self, worst: ScalarValue) -> Expr {
        let within = if self.order.descending {
            self.key.clone().gt_eq(lit(worst))
        } else {
            self.key.clone().lt_eq(lit(worst))
        };
        if self.order.nulls_first {
            within.or(self.key.clone().is_null())
        } else {
            within
        }
    }

    /// The key in place `rows` when `keys` are sorted, if that many are not NULL.
    fn worst_of(&self, keys: &[ArrayRef]) -> Result<Option<ScalarValue>> {
        let keys: Vec<&dyn Array> = keys.iter().map(AsRef::as_ref).collect();
        let present: usize = keys.iter().map(|keys| keys.len() - keys.null_count()).sum();
        if present < self.rows {
            return Ok(None);
        }
        let order = self.order.with_nulls_first(false);
        let first = sort_limit(&concat(&keys)?, Some(order), Some(self.rows))?;
        Ok(Some(ScalarValue::try_from_array(&first, self.rows - 1)?))
    }
}

/// A read of one [`End`] through an index.
pub(super) struct Probe<'a> {
    pub end: &'a End,
    /// The indexed field that holds the key, with dots.
    path: String,
}

impl Probe<'_> {
    /// The order to ask the server for.
    pub fn sort(&self) -> Document {
        let direction = if self.end.order.descending { -1 } else { 1 };
        doc! { &self.path: direction }
    }
}

/// What a [`Probe`] has fetched: documents that give enough rows for its end.
struct Candidates {
    batches: Vec<Batch>,
    /// The last key that those rows need.
    worst: ScalarValue,
}

/// Documents that have been fetched, and a predicate for the others that may be needed.
///
/// The default proposes nothing, and leaves the scan to read everything.
#[derive(Default)]
pub(super) struct Proposal {
    batches: Vec<Batch>,
    /// The `_id`s in `batches`, so that no document is given twice.
    ids: HashSet<Id>,
    pub bound: Option<Expr>,
}

impl Proposal {
    fn add(&mut self, end: &End, candidates: Candidates) -> Result<()> {
        for batch in candidates.batches {
            let unseen = batch.filter(|document| self.ids.insert(Id::in_document(document)))?;
            self.batches.push(unseen);
        }
        let within = end.up_to(candidates.worst);
        self.bound = Some(match self.bound.take() {
            Some(earlier) => within.or(earlier),
            None => within,
        });
        Ok(())
    }

    /// The proposed documents, and then those of `others` that are not among them.
    pub fn followed_by(
        self,
        others: BoxStream<'static, Result<Batch>>,
    ) -> BoxStream<'static, Result<Batch>> {
        let Self { batches, ids, .. } = self;
        if ids.is_empty() {
            return others;
        }
        let unseen = others.map(move |batch| {
            Ok(batch?.filter(|document| !ids.contains(&Id::in_document(document)))?)
        });
        stream::iter(batches).map(Ok).chain(unseen).boxed()
    }
}

impl Scan {
    /// A probe for each end, or none at all unless the collection has an index for every one.
    pub(super) fn probes(&self, collection: &Collection) -> Vec<Probe<'_>> {
        if !collection.has_id_index {
            return Vec::new();
        }
        let mut probes = Vec::new();
        for end in &self.ends {
            let Some(path) = self.indexed_path(end, collection) else {
                return Vec::new();
            };
            probes.push(Probe { end, path });
        }
        probes
    }

    /// The field that holds the key of `end`, if it is a scalar that one of the indexes has.
    fn indexed_path(&self, end: &End, collection: &Collection) -> Option<String> {
        let column = column_of(&end.key, &self.table.columns)?;
        if column.field.data_type().is_nested() {
            return None;
        }
        let Origin::Path(path) = column.origin else {
            return None;
        };
        let path = path.dotted()?;
        let indexed = collection.indexes.iter().any(|index| index.contains(&path));
        indexed.then_some(path)
    }

    /// Probes every end. `find` has the projection and the cluster time of the scan itself.
    pub(super) async fn propose(&self, collection: &Collection, find: &Find) -> Result<Proposal> {
        let mut proposal = Proposal::default();
        for probe in self.probes(collection) {
            match self.candidates(collection, find, &probe).await? {
                Some(candidates) => proposal.add(probe.end, candidates)?,
                None => return Ok(Proposal::default()),
            }
        }
        Ok(proposal)
    }

    /// Runs a probe. `None` means that what it found gives no safe bound.
    async fn candidates(
        &self,
        collection: &Collection,
        find: &Find,
        probe: &Probe<'_>,
    ) -> Result<Option<Candidates>> {
        let end = probe.end;
        let only_key = ProjectionExprs::new([ProjectionExpr::new(end.compiled.clone(), "key")]);
        let layout = Layout::new(&self.table, &only_key, self.recheck.as_ref())?;
        let filter = all_of([
            self.translator().translate(&self.filters).usual(),
            doc! { &probe.path: { "$ne": Bson::Null } },
        ]);
        // The second try allows for documents that the recheck turns away.
        for limit in [end.rows, 4 * end.rows + 100] {
            let request = Find {
                filter: filter.clone(),
                sort: Some(probe.sort()),
                limit: Some(limit),
                batch_size: Some(limit as u32 + 1),
                ..find.clone()
            };
            // Without a snapshot a document may come twice, and must not count as two rows.
            let mut seen = HashSet::new();
            let mut batches = collection.read_all(request).await?;
            for batch in &mut batches {
                *batch = batch.filter(|document| seen.insert(Id::in_document(document)))?;
            }
            let mut decoder = layout.decoder();
            let mut keys = Vec::new();
            let mut documents = 0;
            for batch in &batches {
                let decoded = layout.decode(&mut decoder, batch, limit)?;
                documents += decoded.documents as usize;
                keys.extend(decoded.batches.iter().map(|rows| rows.column(0).clone()));
            }
            match end.worst_of(&keys)? {
                // DataFusion sorts -0.0 below 0.0 and compares them as equal, so its result would
                // depend on which came first.
                Some(ScalarValue::Float64(Some(0.0)) | ScalarValue::Float32(Some(0.0))) => break,
                Some(worst) => return Ok(Some(Candidates { batches, worst })),
                None if documents < limit => break,
                None => {}
            }
        }
        Ok(None)
    }
}
