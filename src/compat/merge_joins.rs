//! DataFusion breaks the filter of a sort-merge join when it pushes a projection below the join.
//!
//! It leaves the filter's column numbers as they were, so the join compares other columns. In
//! `SELECT a.k, a.v, b.k, b.v FROM t a JOIN t b ON a.k = b.k AND a.id > b.id`, over a table
//! whose columns are `id, k, v`, it tests `a.k > b.k`, and no row passes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::SortMergeJoinExec;

/// DataFusion's projection pushdown, which leaves a plan alone if it has such a join.
#[derive(Debug, Default)]
pub(crate) struct GuardedProjections {
    inner: ProjectionPushdown,
}

impl GuardedProjections {
    /// Puts this rule in each place that DataFusion's own has among `rules`.
    pub fn install(rules: &mut [Arc<dyn PhysicalOptimizerRule + Send + Sync>]) {
        let guarded = Arc::new(Self::default());
        for rule in rules {
            if rule.name() == guarded.name() {
                *rule = guarded.clone();
            }
        }
    }
}

impl PhysicalOptimizerRule for GuardedProjections {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn schema_check(&self) -> bool {
        self.inner.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if plan.exists(|node| Ok(is_filtered_merge_join(node)))? {
            return Ok(plan);
        }
        self.inner.optimize(plan, options)
    }
}

fn is_filtered_merge_join(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.downcast_ref::<SortMergeJoinExec>()
        .is_some_and(|join| join.filter().is_some())
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{Wrong, assert_patched};

    #[tokio::test]
    async fn a_sort_merge_join_keeps_its_filter() {
        let script = "SET datafusion.optimizer.prefer_hash_join = false; \
                      CREATE TABLE t (id INT, k INT, v INT) AS VALUES (1, 7, 10), (2, 7, 20); \
                      SELECT a.k, a.v, b.k AS other_k, b.v AS other_v \
                      FROM t a JOIN t b ON a.k = b.k AND a.id > b.id";
        assert_patched(script, Wrong::Rows(""), "7 20 7 10").await;
    }
}
