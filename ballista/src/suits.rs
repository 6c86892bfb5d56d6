//! Which plans Ballista runs correctly. The others stay in one process.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec};
use datafusion::physical_plan::union::UnionExec;

use crate::scan::RangeScanExec;

/// Whether a logical plan may go to a cluster: it reads a table, and no node of it must stay here.
pub(crate) fn suits_a_cluster(plan: &LogicalPlan) -> Result<bool> {
    let mut reads_a_table = false;
    let mut must_stay = false;
    plan.apply_with_subqueries(|node| {
        reads_a_table |= matches!(node, LogicalPlan::TableScan(_));
        must_stay |= is_local(node)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(reads_a_table && !must_stay)
}

/// Whether a node reads the catalog, acts on this process's memory, or would not arrive unchanged.
fn is_local(node: &LogicalPlan) -> Result<bool> {
    match node {
        LogicalPlan::TableScan(scan) => Ok(scan.table_name.schema() == Some("information_schema")),
        LogicalPlan::Dml(_) | LogicalPlan::Analyze(_) | LogicalPlan::RecursiveQuery(_) => Ok(true),
        LogicalPlan::Window(window) => {
            for function in &window.window_expr {
                if function.exists(|expr| Ok(is_changed_by_encoding(expr)))? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        _ => Ok(false),
    }
}

/// Whether `expr` is a window function with a clause that its protobuf may lose.
///
/// An encoded one has no FILTER, and not every kind keeps its DISTINCT or IGNORE NULLS.
fn is_changed_by_encoding(expr: &Expr) -> bool {
    let Expr::WindowFunction(call) = expr else {
        return false;
    };
    call.params.filter.is_some()
        || call.params.distinct
        || call.params.null_treatment == Some(NullTreatment::IgnoreNulls)
}

/// Whether Ballista would give wrong rows for this node of a physical plan, or never finish.
pub(crate) fn needs_one_process(node: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    // Ballista gives each task its share of a `DataSourceExec`, and all of any other leaf.
    let is_unknown_leaf = node.children().is_empty() && !node.is::<DataSourceExec>();
    if is_unknown_leaf || keeps_unmatched_rows(node) {
        return Ok(true);
    }
    // A job with rows in memory in a branch of a union never ends.
    Ok(node.is::<UnionExec>() && has_rows_in_memory(node)?)
}

/// Whether a join gives the rows of one side that no partition of the other has matched.
///
/// One task cannot know which those are. A hash join is planned only for such a case, since all
/// others are sort-merge joins.
fn keeps_unmatched_rows(node: &Arc<dyn ExecutionPlan>) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        let is_decided_by_probe_side = matches!(
            join.join_type(),
            Inner | Right | RightSemi | RightAnti | RightMark
        );
        return !is_decided_by_probe_side;
    }
    node.is::<HashJoinExec>() || node.is::<PiecewiseMergeJoinExec>()
}

/// Whether `plan` has an in-memory leaf, other than a scan's list of ranges.
fn has_rows_in_memory(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    let mut found = false;
    plan.apply(|node| {
        if node.is::<RangeScanExec>() {
            return Ok(TreeNodeRecursion::Jump);
        }
        if let Some(leaf) = node.downcast_ref::<DataSourceExec>() {
            found |= leaf.data_source().is::<MemorySourceConfig>();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    #[tokio::test]
    async fn only_a_query_of_a_table_that_arrives_unchanged_suits() {
        let config = SessionConfig::new().with_information_schema(true);
        let context = SessionContext::new_with_config(config);
        context.sql("CREATE TABLE t (n INT)").await.unwrap();
        let cases = [
            ("SELECT n FROM t", true),
            ("SELECT (SELECT max(n) FROM t)", true),
            ("SELECT sum(n) OVER () FROM t", true),
            ("SELECT sum(n) FILTER (WHERE n > 1) OVER () FROM t", false),
            ("SELECT 1", false),
            ("SELECT n FROM t, information_schema.tables", false),
            ("EXPLAIN ANALYZE SELECT n FROM t", false),
            ("INSERT INTO t SELECT n FROM t", false),
        ];
        for (sql, expected) in cases {
            let plan = context.state().create_logical_plan(sql).await.unwrap();
            assert_eq!(suits_a_cluster(&plan).unwrap(), expected, "{sql}");
        }
    }
}
