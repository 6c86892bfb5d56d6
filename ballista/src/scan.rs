//! A scan whose ranges are spread over tasks.
//!
//! Ballista gives each task a slice of a file, memory or shuffle leaf, and any other leaf whole. So the leaf here is an
//! in-memory list of the ranges, one to a partition, and the node above it reads whichever ranges reach it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, project_schema};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricValue, MetricsSet,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use datafusion_mongodb::MongoTable;
use futures::{StreamExt, TryStreamExt, stream};

use crate::failure::marked;

/// Enough for a small cluster to share even a small collection.
const MIN_RANGES: usize = 8;

/// A [`MongoTable`] that plans its scans for a cluster.
#[derive(Debug)]
pub(crate) struct RangedTable(pub MongoTable);

#[async_trait]
impl TableProvider for RangedTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // Each range would read up to the limit.
        let at_least = if limit.is_some() {
            1
        } else {
            state.config().target_partitions().max(MIN_RANGES)
        };
        let partition = |range: Vec<u8>| {
            Ok(vec![RecordBatch::try_from_iter([(
                "range",
                Arc::new(BinaryArray::from_vec(vec![&range])) as _,
            )])?])
        };
        let ranges = self
            .0
            .split(filters, at_least)
            .await?
            .into_iter()
            .map(partition)
            .collect::<Result<Vec<_>>>()?;
        let read = Read {
            table: self.0.clone(),
            columns: projection
                .cloned()
                .unwrap_or_else(|| (0..self.schema().fields().len()).collect()),
            filters: filters.to_vec(),
            limit,
            label: datafusion_mongodb::bson::oid::ObjectId::new().to_hex(),
        };
        RangeScanExec::plan(
            Arc::new(read),
            MemorySourceConfig::try_new_exec(&ranges, ranges[0][0].schema(), None)?,
        )
    }
}

/// What is read from each range.
#[derive(Debug)]
pub(crate) struct Read {
    pub table: MongoTable,
    pub columns: Vec<usize>,
    pub filters: Vec<Expr>,
    pub limit: Option<usize>,
    /// Tells this scan's metrics from those of the job's other scans.
    pub label: String,
}

impl Read {
    pub fn metric_name(&self, name: &str) -> String {
        format!("{}/{name}", self.label)
    }
}

#[derive(Debug)]
pub(crate) struct RangeScanExec {
    pub read: Arc<Read>,
    ranges: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// Those of a node that makes new rows of each partition of `input`.
pub(crate) fn properties_over(
    input: &Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
) -> Arc<PlanProperties> {
    let partitioning =
        Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

impl RangeScanExec {
    pub fn plan(read: Arc<Read>, ranges: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let properties = properties_over(
            &ranges,
            project_schema(&read.table.schema(), Some(&read.columns))?,
        );
        Ok(Arc::new(Self {
            read,
            ranges,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }
}

async fn scan_range(
    read: Arc<Read>,
    range: Vec<u8>,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
    partition: usize,
) -> Result<impl futures::Stream<Item = Result<RecordBatch>>> {
    let state = SessionStateBuilder::new()
        .with_config(context.session_config().clone())
        .with_runtime_env(context.runtime_env())
        .build();
    let scan = read
        .table
        .range(&range)?
        .scan(&state, Some(&read.columns), &read.filters, read.limit)
        .await?;
    let rows = scan.execute(0, context)?;
    let counters = scan.metrics().unwrap_or_default();
    // The counters are shared, so they stay right when a limit above drops the stream early.
    for metric in counters.iter() {
        if let MetricValue::Count { name, count } = metric.value() {
            let shared = MetricValue::Count {
                name: read.metric_name(name).into(),
                count: count.clone(),
            };
            MetricBuilder::new(&metrics)
                .with_partition(partition)
                .build(shared);
        }
    }
    let logged = stream::once(async move {
        let documents = counters
            .sum_by_name("documents")
            .map_or(0, |sum| sum.as_usize());
        log::info!("read a range of {:?}: {documents} documents", read.table);
    });
    Ok(rows.chain(logged.filter_map(|()| std::future::ready(None))))
}

impl DisplayAs for RangeScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {:?}, ranges={}",
            self.name(),
            self.read.table,
            self.properties.partitioning.partition_count()
        )?;
        self.read
            .filters
            .iter()
            .try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}

impl ExecutionPlan for RangeScanExec {
    fn name(&self) -> &str {
        "MongoRangeScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.ranges]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Self::plan(self.read.clone(), only(&children)?)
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
        let (read, metrics) = (self.read.clone(), self.metrics.clone());
        let listed = |batch: RecordBatch| {
            batch
                .column(0)
                .as_binary::<i32>()
                .iter()
                .flatten()
                .map(|range| Ok(range.to_vec()))
                .collect::<Vec<Result<_>>>()
        };
        let ranges = self
            .ranges
            .execute(partition, context.clone())?
            .map_ok(move |batch| stream::iter(listed(batch)))
            .try_flatten();
        let rows = ranges.and_then(move |range| {
            scan_range(
                read.clone(),
                range,
                context.clone(),
                metrics.clone(),
                partition,
            )
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            rows.try_flatten().map_err(marked),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema())))
    }
}

pub(crate) fn only(inputs: &[Arc<dyn ExecutionPlan>]) -> Result<Arc<dyn ExecutionPlan>> {
    match inputs {
        [input] => Ok(input.clone()),
        _ => datafusion::common::internal_err!("expected one input, found {}", inputs.len()),
    }
}
