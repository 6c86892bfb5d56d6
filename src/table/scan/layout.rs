//! Which columns a scan decodes, and how its output follows from them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, expressions};
use datafusion::physical_plan::filter::batch_filter;

use super::TableSpec;
use crate::decode::{Decoder, Misfits};
use crate::error::{Curable, Error, ErrorKind, Result};
use crate::pushdown::{column_of, to_logical};
use crate::raw::Batch;
use crate::schema::{Column, OnError, Origin, schema_of};

/// Keeps a batch of large documents far from Arrow's 2 GiB of text per array.
const MAX_BATCH_BYTES: usize = 16 << 20;

/// A member of a struct that is asked for by itself is decoded as a column of its own, without its siblings.
pub(super) struct Layout {
    table: Arc<TableSpec>,
    pub columns: Vec<Column>,
    recheck: Option<Arc<dyn PhysicalExpr>>,
    projector: Projector,
}

/// The rows of one raw batch.
#[derive(Default)]
pub(super) struct Decoded {
    pub batches: Vec<RecordBatch>,
    pub documents: u64,
    pub bytes: u64,
    pub misfits: Misfits,
}

impl Layout {
    pub fn new(
        table: &Arc<TableSpec>,
        projection: &ProjectionExprs,
        recheck: Option<&Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        let layout = Self::starting_with(Vec::new(), table, projection, recheck)?;
        // Both a skipped document and a `combine` value depend on every column.
        let needs_all = table.rules.on_error == OnError::Skip
            || layout
                .columns
                .iter()
                .any(|column| column.origin == Origin::Combine);
        if needs_all {
            Self::starting_with(table.columns.clone(), table, projection, recheck)
        } else {
            Ok(layout)
        }
    }

    fn starting_with(
        mut columns: Vec<Column>,
        table: &Arc<TableSpec>,
        projection: &ProjectionExprs,
        recheck: Option<&Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        let by_member = columns.is_empty();
        let mut rebase = |expr: Arc<dyn PhysicalExpr>| {
            let rebased = expr.transform_down(|node| {
                let column = match node.downcast_ref::<expressions::Column>() {
                    Some(column) => table.columns.get(column.index()).cloned(),
                    None if by_member && node.is::<ScalarFunctionExpr>() => {
                        to_logical(&node).and_then(|call| column_of(&call, &table.columns))
                    }
                    None => None,
                };
                let Some(column) = column else {
                    return Ok(Transformed::no(node));
                };
                let index = columns
                    .iter()
                    .position(|known| known.field.name() == column.field.name() && *known == column)
                    .unwrap_or_else(|| {
                        columns.push(column);
                        columns.len() - 1
                    });
                Ok(Transformed::new(
                    Arc::new(expressions::Column::new(columns[index].field.name(), index)),
                    true,
                    TreeNodeRecursion::Jump,
                ))
            });
            rebased.map(|rebased| rebased.data)
        };
        let output = projection.project_schema(&table.schema)?;
        let (projection, recheck) = (
            projection.clone().try_map_exprs(&mut rebase)?,
            recheck.cloned().map(rebase).transpose()?,
        );
        let projector =
            projection.make_projector_with_schema_metadata(&schema_of(&columns), &output)?;
        Ok(Self {
            table: table.clone(),
            columns,
            recheck,
            projector,
        })
    }

    pub fn decoder(&self) -> Decoder {
        Decoder::new(
            &self.columns,
            &self.table.rules,
            self.table.rejects.is_some(),
        )
    }

    pub fn decode(
        &self,
        decoder: &mut Decoder,
        batch: &Batch,
        batch_rows: usize,
    ) -> Result<Decoded> {
        let mut decoded = Decoded {
            bytes: batch.size() as u64,
            ..Decoded::default()
        };
        let (mut documents, mut bytes) = (batch.documents()?, 0);
        while let Some(document) = documents.next()? {
            decoder
                .decode(document)
                .map_err(|error| self.explain(batch.locate(document, error)))?;
            decoded.documents += 1;
            bytes += document.bytes.len();
            if decoder.rows() >= batch_rows || bytes >= MAX_BATCH_BYTES {
                decoded.batches.extend(self.flush(decoder)?);
                bytes = 0;
            }
        }
        decoded.batches.extend(self.flush(decoder)?);
        decoded.misfits = std::mem::take(&mut decoder.misfits);
        Ok(decoded)
    }

    fn flush(&self, decoder: &mut Decoder) -> Result<Option<RecordBatch>> {
        if decoder.rows() == 0 {
            return Ok(None);
        }
        let mut rows = decoder.flush()?;
        if let Some(recheck) = &self.recheck {
            rows = batch_filter(&rows, recheck)?;
        }
        Ok((rows.num_rows() > 0)
            .then(|| self.projector.project_batch(&rows))
            .transpose()?)
    }

    fn explain(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Misfit if self.columns.iter().any(|column| column.inferred) => {
                error.curable(Curable::Misfit(self.table.id)).advise(
                    "The type was inferred. Declare the table with CREATE EXTERNAL TABLE and OPTIONS (infer 'all'), \
                     with a column list (`dfmongo schema` prints one), or with on_error 'null' or 'skip'",
                )
            }
            ErrorKind::Misfit => error.advise(
                "Give the column a type that takes it, such as STRING, or set the option on_error to 'null' or 'skip'",
            ),
            _ => error,
        }
    }
}
