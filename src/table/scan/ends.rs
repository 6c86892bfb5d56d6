//! Top-N, min and max through an index.
//!
//! **The rule:** the server's order is never trusted, since it differs from SQL's on nulls, NaN, numeric text, arrays
//! and collations. It only proposes documents. If `n` of them decode to rows that pass the filter, no row beyond the
//! worst of those can be among the first `n`, whatever order they came in. So the scan gives those documents, then all
//! others within that bound, and DataFusion sorts. A poor proposal costs time, never a row.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::compute::{SortOptions, concat, sort_limit};
use bson::{Bson, doc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};

use super::{Layout, Scan};
use crate::error::Result;
use crate::pushdown::{all_of, column_of};
use crate::raw::{Batch, Value};
use crate::schema::Origin;
use crate::source::server::{Collection, Find};

/// The proposed documents are held in memory.
pub(crate) const MAX_END_ROWS: usize = 10_000;

/// The first `rows` rows in the order of `key`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct End<Compiled = Arc<dyn PhysicalExpr>> {
    pub key: Expr,
    pub compiled: Compiled,
    pub order: SortOptions,
    pub rows: usize,
}

/// Documents that have been fetched, and a predicate for the others that may be needed.
#[derive(Default)]
pub(super) struct Proposal {
    pub batches: Vec<Batch>,
    ids: HashSet<(u8, Vec<u8>)>,
    pub bound: Option<Expr>,
}

fn id_of(document: Value<'_>) -> (u8, Vec<u8>) {
    document
        .get("_id")
        .map(|id| (id.kind as u8, id.bytes.to_vec()))
        .unwrap_or_default()
}

impl Proposal {
    pub fn others(&self, batch: Batch) -> Result<Batch> {
        Ok(if self.ids.is_empty() {
            batch
        } else {
            batch.filter(|document| !self.ids.contains(&id_of(document)))?
        })
    }
}

impl Scan {
    /// The path of each end, if the collection has an index for all of them.
    pub(super) fn indexed_ends(&self, collection: &Collection) -> Option<Vec<String>> {
        let path = |end: &End| match column_of(&end.key, &self.table.columns)
            .filter(|column| !column.field.data_type().is_nested())?
            .origin
        {
            Origin::Path(path) => path
                .dotted()
                .filter(|path| collection.indexes.iter().any(|index| index.contains(path))),
            _ => None,
        };
        self.ends
            .iter()
            .map(path)
            .collect::<Option<Vec<_>>>()
            .filter(|paths| !paths.is_empty() && collection.has_id_index)
    }

    /// `find` has the projection and the cluster time of the scan itself.
    pub(super) async fn propose(&self, collection: &Collection, find: &Find) -> Result<Proposal> {
        let mut proposal = Proposal::default();
        for (end, path) in self
            .ends
            .iter()
            .zip(self.indexed_ends(collection).unwrap_or_default())
        {
            let Some((batches, worst)) = self.probe(collection, find, end, &path).await? else {
                return Ok(Proposal::default());
            };
            for batch in batches {
                proposal
                    .batches
                    .push(batch.filter(|document| proposal.ids.insert(id_of(document)))?);
            }
            let within = if end.order.descending {
                end.key.clone().gt_eq(lit(worst))
            } else {
                end.key.clone().lt_eq(lit(worst))
            };
            let within = if end.order.nulls_first {
                within.or(end.key.clone().is_null())
            } else {
                within
            };
            proposal.bound = Some(proposal.bound.take().into_iter().fold(within, Expr::or));
        }
        Ok(proposal)
    }

    /// Documents among which `end.rows` give rows with a key, and the worst key of those.
    async fn probe(
        &self,
        collection: &Collection,
        find: &Find,
        end: &End,
        path: &str,
    ) -> Result<Option<(Vec<Batch>, ScalarValue)>> {
        let layout = Layout::new(
            &self.table,
            &ProjectionExprs::new([ProjectionExpr::new(end.compiled.clone(), "key")]),
            self.recheck.as_ref(),
        )?;
        let filter = all_of([
            self.target().translate(&self.filters).usual(),
            doc! { path: { "$ne": Bson::Null } },
        ]);
        let sort = Some(doc! { path: if end.order.descending { -1 } else { 1 } });
        // The second try allows for documents that the recheck turns away.
        for limit in [end.rows, 4 * end.rows + 100] {
            let probe = Find {
                filter: filter.clone(),
                sort: sort.clone(),
                limit: Some(limit),
                batch_size: Some(limit as u32 + 1),
                ..find.clone()
            };
            let batches = collection.read_all(probe).await?;
            let (mut decoder, mut rows, mut documents) = (layout.decoder(), Vec::new(), 0);
            for batch in &batches {
                let decoded = layout.decode(&mut decoder, batch, limit)?;
                documents += decoded.documents as usize;
                rows.extend(decoded.batches);
            }
            let keys: Vec<_> = rows.iter().map(|batch| batch.column(0).as_ref()).collect();
            if keys
                .iter()
                .map(|keys| keys.len() - keys.null_count())
                .sum::<usize>()
                >= end.rows
            {
                let first = sort_limit(
                    &concat(&keys)?,
                    Some(SortOptions {
                        nulls_first: false,
                        ..end.order
                    }),
                    Some(end.rows),
                )?;
                let worst = ScalarValue::try_from_array(&first, end.rows - 1)?;
                // DataFusion sorts -0.0 below 0.0 and compares them as equal, so its result would depend on what came first.
                let float_zero = matches!(
                    worst,
                    ScalarValue::Float64(Some(0.0)) | ScalarValue::Float32(Some(0.0))
                );
                return Ok((!float_zero).then_some((batches, worst)));
            }
            if documents < limit {
                break;
            }
        }
        Ok(None)
    }
}
