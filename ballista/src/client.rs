//! Plans a session's statements here, and has a scheduler run them.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use ballista_core::optimizer::with_ballista_optimizer_rules;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use datafusion_mongodb::{Cluster, MongoTable, PartWriter, Session};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use crate::codec::Codec;
use crate::job::{Job, fetch};
use crate::scan::{RangeScanExec, RangedTable};
use crate::suits::{needs_one_process, suits_a_cluster};
use crate::write::StageExec;

/// How often an export is started again when an executor dies after its last task, with the receipts on its disk.
const MAX_RUNS: usize = 3;

/// A Ballista scheduler, as a session's [`Cluster`].
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion_mongodb::Session;
/// # use datafusion_mongodb_ballista::Ballista;
/// # async fn example() -> datafusion_mongodb::Result<()> {
/// let session = Session::builder().source("env:MONGODB_URI").cluster(Arc::new(Ballista::new("127.0.0.1:50050"))).build().await?;
/// session.sql("COPY orders TO 's3://lake/orders/'").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Ballista {
    scheduler: String,
}

impl Ballista {
    /// `scheduler` is `HOST:PORT`. It is not contacted until a statement needs it.
    pub fn new(scheduler: impl Into<String>) -> Self {
        Self {
            scheduler: scheduler.into(),
        }
    }

    async fn finished(
        &self,
        encoded: &[u8],
        config: &SessionConfig,
        plan: &Arc<dyn ExecutionPlan>,
    ) -> Result<(Job, SendableRecordBatchStream)> {
        let mut job = Job::submit(&self.scheduler, encoded.to_vec(), config).await?;
        let rows = stream::iter(job.wait().await?).then(fetch).try_flatten();
        Ok((
            job,
            Box::pin(RecordBatchStreamAdapter::new(plan.schema(), rows)),
        ))
    }
}

#[async_trait]
impl Cluster for Ballista {
    async fn run(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
        writer: Option<PartWriter>,
    ) -> Result<Option<SendableRecordBatchStream>> {
        if !suits_a_cluster(plan)? {
            return Ok(None);
        }
        let rules = with_ballista_optimizer_rules(state.optimizers());
        let mut state = SessionStateBuilder::new_from_existing(state.clone())
            .with_optimizer_rules(rules)
            .build();
        restrict(state.config_mut())?;
        let plan = plan.clone().transform_up_with_subqueries(in_ranges)?.data;
        let query = if let LogicalPlan::Explain(explain) = &plan {
            &*explain.plan
        } else {
            &plan
        };
        let mut physical = match state.create_physical_plan(query).await {
            // Such as a scalar subquery that cannot become a join.
            Err(error) if matches!(error.find_root(), DataFusionError::NotImplemented(_)) => {
                return Ok(None);
            }
            planned => planned?,
        };
        if physical.exists(needs_one_process)? {
            return Ok(None);
        }
        if matches!(plan, LogicalPlan::Explain(_)) {
            return execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())
                .map(Some);
        }
        let is_export = writer.is_some();
        physical = writer
            .into_iter()
            .fold(physical, |rows, writer| StageExec::plan(writer, rows));
        let mut reads = Vec::new();
        physical.apply(|node| {
            reads.extend(
                node.downcast_ref::<RangeScanExec>()
                    .map(|scan| scan.read.clone()),
            );
            Ok(TreeNodeRecursion::Continue)
        })?;
        // The encoder would bury this error's advice in its own.
        reads
            .iter()
            .try_for_each(|read| read.table.to_bytes().map(drop))?;
        let codec = Codec::new(Arc::new(Session::builder().build().await?));
        let Ok(encoded) = PhysicalPlanNode::try_from_physical_plan(physical.clone(), &codec) else {
            return Ok(None);
        };
        let encoded = encoded.encode_to_vec();

        let mut runs = 1;
        let (mut job, rows) = loop {
            let (job, rows) = self.finished(&encoded, state.config(), &physical).await?;
            if !is_export {
                break (job, rows);
            }
            match rows.try_collect::<Vec<_>>().await {
                Ok(receipts) => {
                    break (
                        job,
                        Box::pin(RecordBatchStreamAdapter::new(
                            physical.schema(),
                            stream::iter(receipts).map(Ok),
                        )) as _,
                    );
                }
                Err(_) if runs < MAX_RUNS => runs += 1,
                Err(error) => return Err(error),
            }
        };
        let counters = job.counters().await?;
        for read in reads {
            read.table
                .account(state.config(), |name| {
                    counters.get(&read.metric_name(name)).copied().unwrap_or(0)
                })
                .await?;
        }
        Ok(Some(rows))
    }
}

fn in_ranges(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &mut node
        && let Some(table) = source_as_provider(&scan.source)
            .ok()
            .as_deref()
            .and_then(|table| table.downcast_ref::<MongoTable>())
    {
        scan.source = provider_as_source(Arc::new(RangedTable(table.clone())));
        return Ok(Transformed::yes(node));
    }
    Ok(Transformed::no(node))
}

/// Turns off what works only within one process.
fn restrict(config: &mut SessionConfig) -> Result<()> {
    *config = config.clone().upgrade_for_ballista();
    let options = config.options_mut();
    // A scheduler of this machine's size would leave most of a cluster idle after a shuffle.
    options.execution.target_partitions = options.execution.target_partitions.max(8);
    options.optimizer.enable_round_robin_repartition = false;
    options
        .optimizer
        .enable_physical_uncorrelated_scalar_subquery = false;
    // Ballista changes the mode of a hash join after the operators above have come to rely on it.
    options.optimizer.prefer_hash_join = false;
    options.optimizer.repartition_joins = true;
    options.execution.parquet.schema_force_view_types = false;
    options.set(
        "datafusion.optimizer.enable_dynamic_filter_pushdown",
        "false",
    )
}
