//! Which columns a scan decodes, and how its output follows from them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result as DataFusionResult;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::Column as ColumnExpr;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::filter::batch_filter;

use super::TableSpec;
use super::fetch::Claim;
use crate::decode::{Decoder, Misfits};
use crate::error::{Curable, Error, ErrorKind, Result};
use crate::pushdown::{column_of, to_logical};
use crate::raw::Batch;
use crate::schema::{Column, OnError, Origin, schema_of};

/// A batch of rows ends after this much BSON, to stay far from Arrow's 2 GiB of text per array.
const MAX_BATCH_BYTES: usize = 16 << 20;

/// The columns to decode, and the filter and projection that turn them into a scan's output.
///
/// A member of a struct that is asked for by itself is decoded as a column of its own, without
/// its siblings.
pub(super) struct Layout {
    table: Arc<TableSpec>,
    pub columns: Vec<Column>,
    /// The scan's filter, in terms of `columns`.
    recheck: Option<Arc<dyn PhysicalExpr>>,
    /// The scan's output, in terms of `columns`.
    projector: Projector,
}

/// The rows of one raw batch, and what was counted on the way.
#[derive(Default)]
pub(super) struct Decoded {
    pub batches: Vec<RecordBatch>,
    pub documents: u64,
    /// The size of the documents as BSON.
    pub bytes: u64,
    pub misfits: Misfits,
    /// The memory of `batches`, if they were read ahead of their consumer.
    pub claim: Option<Claim>,
}

impl Layout {
    /// `projection` and `recheck` are in terms of the table's columns.
    pub fn new(
        table: &Arc<TableSpec>,
        projection: &ProjectionExprs,
        recheck: Option<&Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        let narrow = Self::starting_with(Vec::new(), table, projection, recheck)?;
        // Both a skipped document and a `combine` value depend on every column.
        let is_combine = |column: &Column| column.origin == Origin::Combine;
        if table.rules.on_error == OnError::Skip || narrow.columns.iter().any(is_combine) {
            return Self::starting_with(table.columns.clone(), table, projection, recheck);
        }
        Ok(narrow)
    }

    /// A layout that decodes `columns`, and whichever others the expressions need.
    fn starting_with(
        columns: Vec<Column>,
        table: &Arc<TableSpec>,
        projection: &ProjectionExprs,
        recheck: Option<&Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        let mut picker = ColumnPicker {
            table_columns: &table.columns,
            picks_members: columns.is_empty(),
            picked: columns,
        };
        let output = projection.project_schema(&table.schema)?;
        let projection = projection
            .clone()
            .try_map_exprs(|expr| picker.rewrite(expr))?;
        let recheck = match recheck {
            Some(recheck) => Some(picker.rewrite(recheck.clone())?),
            None => None,
        };
        let input = schema_of(&picker.picked);
        Ok(Self {
            table: table.clone(),
            columns: picker.picked,
            recheck,
            projector: projection.make_projector_with_schema_metadata(&input, &output)?,
        })
    }

    pub fn decoder(&self) -> Decoder {
        let keep_rejects = self.table.rejects.is_some();
        let mut decoder = Decoder::new(&self.columns, &self.table.rules, keep_rejects);
        decoder.watch_for_numbers(&self.columns, &self.table.profile);
        decoder
    }

    /// Turns a raw batch into batches of the output, each of at most `batch_rows` rows.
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
        let mut documents = batch.documents()?;
        let mut unflushed_bytes = 0;
        while let Some(document) = documents.next()? {
            decoder
                .decode(document)
                .map_err(|error| self.with_advice(batch.locate(document, error)))?;
            decoded.documents += 1;
            unflushed_bytes += document.bytes.len();
            if decoder.rows() >= batch_rows || unflushed_bytes >= MAX_BATCH_BYTES {
                self.flush(decoder, &mut decoded.batches)?;
                unflushed_bytes = 0;
            }
        }
        self.flush(decoder, &mut decoded.batches)?;
        decoded.misfits = std::mem::take(&mut decoder.misfits);
        Ok(decoded)
    }

    /// Takes the decoder's rows, and adds those that pass the filter to `output`.
    fn flush(&self, decoder: &mut Decoder, output: &mut Vec<RecordBatch>) -> Result<()> {
        if decoder.rows() == 0 {
            return Ok(());
        }
        let mut rows = decoder.flush()?;
        if let Some(recheck) = &self.recheck {
            rows = batch_filter(&rows, recheck)?;
        }
        if rows.num_rows() > 0 {
            output.push(self.projector.project_batch(&rows)?);
        }
        Ok(())
    }

    /// Adds the way out to the error of a value that does not fit.
    fn with_advice(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Misfit {
            return error;
        }
        if !self.columns.iter().any(|column| column.inferred) {
            return error.curable(Curable::DeclaredMisfit).advise(
                "Give the column a type that takes it, such as STRING, or set the option on_error \
                 to 'null' or 'skip'",
            );
        }
        let advice = |column_list: &str| {
            format!(
                "The type was inferred. Declare the table with CREATE EXTERNAL TABLE and OPTIONS \
                 (infer 'all'), with {column_list}, or with on_error 'null' or 'skip'"
            )
        };
        error
            .curable(Curable::Misfit(self.table.id))
            .advise(advice("a column list (or TableBuilder::schema)"))
            .on_command_line(advice("a column list (`dfmongo schema` prints one)"))
    }
}

/// Collects the columns that expressions read, and rewrites the expressions in terms of those.
struct ColumnPicker<'a> {
    table_columns: &'a [Column],
    picked: Vec<Column>,
    /// Whether a member of a struct may be picked without its siblings.
    picks_members: bool,
}

impl ColumnPicker<'_> {
    fn rewrite(&mut self, expr: Arc<dyn PhysicalExpr>) -> DataFusionResult<Arc<dyn PhysicalExpr>> {
        let rewritten = expr.transform_down(|node| {
            let Some(column) = self.column_read_by(&node) else {
                return Ok(Transformed::no(node));
            };
            let picked = Arc::new(self.pick(column));
            Ok(Transformed::new(picked, true, TreeNodeRecursion::Jump))
        })?;
        Ok(rewritten.data)
    }

    /// The column or member that `node` stands for, if it is no more than that.
    fn column_read_by(&self, node: &Arc<dyn PhysicalExpr>) -> Option<Column> {
        if let Some(column) = node.downcast_ref::<ColumnExpr>() {
            return self.table_columns.get(column.index()).cloned();
        }
        if self.picks_members && node.is::<ScalarFunctionExpr>() {
            return column_of(&to_logical(node)?, self.table_columns);
        }
        None
    }

    /// Adds `column` unless it is there, and gives the expression that reads it.
    fn pick(&mut self, column: Column) -> ColumnExpr {
        let name = column.field.name();
        // Names are much quicker to compare than whole columns.
        let is_same = |known: &Column| known.field.name() == name && *known == column;
        if let Some(index) = self.picked.iter().position(is_same) {
            return ColumnExpr::new(name, index);
        }
        let expr = ColumnExpr::new(name, self.picked.len());
        self.picked.push(column);
        expr
    }
}
