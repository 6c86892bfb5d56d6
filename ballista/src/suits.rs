//! Which plans Ballista runs rightly. The others stay in one process.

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

/// A query of the catalog, or of no table, stays here, and so does whatever acts on this process's memory.
pub(crate) fn suits_a_cluster(plan: &LogicalPlan) -> Result<bool> {
    let (mut reads, mut local) = (false, false);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan)
                if scan.table_name.schema() != Some("information_schema") =>
            {
                reads = true
            }
            LogicalPlan::TableScan(_)
            | LogicalPlan::Dml(_)
            | LogicalPlan::Analyze(_)
            | LogicalPlan::RecursiveQuery(_) => local = true,
            LogicalPlan::Window(window) => {
                for function in &window.window_expr {
                    local |= function.exists(|expr| Ok(is_changed_by_encoding(expr)))?;
                }
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(reads && !local)
}

/// An encoded window function has no FILTER, and not every kind keeps its DISTINCT or IGNORE NULLS.
fn is_changed_by_encoding(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(call)
        if call.params.filter.is_some() || call.params.distinct || call.params.null_treatment == Some(NullTreatment::IgnoreNulls))
}

pub(crate) fn needs_one_process(node: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    // Ballista gives each task its share of a `DataSourceExec`, and all of any other leaf.
    let is_unknown_leaf = node.children().is_empty() && !node.is::<DataSourceExec>();
    Ok(is_unknown_leaf
        || keeps_unmatched_rows(node)
        || node.is::<UnionExec>() && has_rows_in_memory(node)?)
}

/// These joins give the rows of one side that no partition of the other has matched, which one task cannot know. A hash
/// join is planned only for such a case, since all others are sort-merge joins.
fn keeps_unmatched_rows(node: &Arc<dyn ExecutionPlan>) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let by_probe_alone = |join: &NestedLoopJoinExec| {
        matches!(
            join.join_type(),
            Inner | Right | RightSemi | RightAnti | RightMark
        )
    };
    node.is::<HashJoinExec>()
        || node.is::<PiecewiseMergeJoinExec>()
        || node
            .downcast_ref()
            .is_some_and(|join| !by_probe_alone(join))
}

/// A job with such rows in a branch of a union never ends.
fn has_rows_in_memory(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    let stop = plan.apply(|node| {
        Ok(match node.downcast_ref::<DataSourceExec>() {
            Some(leaf) if leaf.data_source().is::<MemorySourceConfig>() => TreeNodeRecursion::Stop,
            _ if node.is::<RangeScanExec>() => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(stop == TreeNodeRecursion::Stop)
}
