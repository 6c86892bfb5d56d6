//! DataFusion's physical filter pushdown finds a column by its name, which a join may have twice.
//!
//! So in `a FULL JOIN b ON ... WHERE b.k IS DISTINCT FROM a.v`, it may test `b.v` for `a.v`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// DataFusion's filter pushdown, on only those parts of a plan in which names are unique.
#[derive(Debug)]
pub(super) struct GuardedFilters {
    inner: Rule,
}

impl GuardedFilters {
    /// Wraps both phases of DataFusion's own rule among `rules`.
    pub fn install(rules: &mut [Rule]) {
        for rule in rules {
            if rule.name().starts_with("FilterPushdown") {
                let inner = rule.clone();
                *rule = Arc::new(Self { inner });
            }
        }
    }
}

impl PhysicalOptimizerRule for GuardedFilters {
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
        plan.transform_down(|node| {
            // The node's own names do not matter, since no filter comes to it from above.
            for input in node.children() {
                if input.exists(|below| Ok(repeats_a_name(below)))? {
                    return Ok(Transformed::no(node));
                }
            }
            let pushed = self.inner.optimize(node, options)?;
            Ok(Transformed::new(pushed, true, TreeNodeRecursion::Jump))
        })
        .data()
    }
}

fn repeats_a_name(node: &Arc<dyn ExecutionPlan>) -> bool {
    let schema = node.schema();
    let mut names = HashSet::new();
    !schema
        .fields()
        .iter()
        .all(|field| names.insert(field.name()))
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{Wrong, assert_patched};

    #[tokio::test]
    async fn a_filter_above_a_join_keeps_to_the_side_that_it_names() {
        let script = "CREATE TABLE a (id BIGINT NOT NULL, k BIGINT, v INT); \
                      CREATE TABLE b (id BIGINT NOT NULL, k BIGINT, v INT); \
                      INSERT INTO b VALUES (0, NULL, 1); \
                      SELECT count(*) FROM (SELECT a.v, b.k FROM a FULL JOIN b ON a.k = b.id \
                      WHERE (b.k IS DISTINCT FROM CASE WHEN b.v IS NULL THEN 1 ELSE a.v END) \
                      AND b.v IN (1, NULL))";
        assert_patched(script, Wrong::Rows("1"), "0").await;
    }
}
