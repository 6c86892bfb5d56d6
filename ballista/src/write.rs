//! The top of an export's plan, which stages files for the client to commit.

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
use datafusion_mongodb::PartWriter;
use futures::stream;

use crate::failure::task_error;
use crate::node::{only_input, properties_over};

/// Turns each partition of its input into staged files, and gives one row with their receipt.
#[derive(Debug)]
pub(crate) struct StageExec {
    pub writer: PartWriter,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl StageExec {
    pub fn plan(writer: PartWriter, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let field = Field::new("receipt", DataType::Binary, false);
        let schema = Arc::new(Schema::new(vec![field]));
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
        Ok(Self::plan(self.writer.clone(), only_input(&children)?))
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
        let rows = self.input.execute(partition, context.clone())?;
        let writer = self.writer.clone();
        let schema = self.schema();
        let batches = stream::once(async move {
            let runtime = context.runtime_env();
            let receipt = writer.write(rows, &runtime).await.map_err(task_error)?;
            let column = Arc::new(BinaryArray::from_vec(vec![&receipt]));
            Ok(RecordBatch::try_new(schema, vec![column])?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
