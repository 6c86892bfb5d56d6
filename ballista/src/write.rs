//! The top of an export: each partition of its input becomes staged files, and one row with their receipt.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_mongodb::{Error, PartWriter};

use crate::failure::marked;
use crate::scan::{only, properties_over};

#[derive(Debug)]
pub(crate) struct StageExec {
    pub writer: PartWriter,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl StageExec {
    pub fn plan(writer: PartWriter, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let schema = Arc::new(Schema::new(vec![Field::new(
            "receipt",
            DataType::Binary,
            false,
        )]));
        Arc::new(Self {
            writer,
            properties: properties_over(&input, schema),
            input,
        })
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "StageFilesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::plan(self.writer.clone(), only(&children)?))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (writer, schema, rows) = (
            self.writer.clone(),
            self.schema(),
            self.input.execute(partition, context.clone())?,
        );
        let receipt = async move {
            let unmarked =
                |error: Error| Error::from_marked_text(&error.to_string()).unwrap_or(error);
            let receipt = writer
                .write(rows, &context.runtime_env())
                .await
                .map_err(|error| marked(unmarked(error)))?;
            Ok(RecordBatch::try_new(
                schema,
                vec![Arc::new(BinaryArray::from_vec(vec![&receipt]))],
            )?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            futures::stream::once(receipt),
        )))
    }
}
