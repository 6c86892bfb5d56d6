//! Keeps DataFusion from pushing a projection below a sort-merge join that has a filter.
//!
//! It would leave the filter's column numbers as they were, so that the join compares other columns.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::SortMergeJoinExec;

#[derive(Debug, Default)]
pub(crate) struct GuardedProjections(ProjectionPushdown);

impl PhysicalOptimizerRule for GuardedProjections {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let filtered = |join: &SortMergeJoinExec| join.filter().is_some();
        if plan.exists(|node| Ok(node.downcast_ref().is_some_and(filtered)))? {
            return Ok(plan);
        }
        self.0.optimize(plan, options)
    }
}
