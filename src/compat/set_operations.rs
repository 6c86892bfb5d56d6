//! DataFusion plans `EXCEPT ALL` and `INTERSECT ALL` as joins that do not count rows.
//!
//! So 1, 1, 2 `EXCEPT ALL` 1 gives only 2, and 1, 1, 2 `INTERSECT ALL` 1 gives 1 twice. Here each
//! side numbers the copies of a row, and a copy matches only the one with its number.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder,
};

const LEFT_COPY: &str = "__left_copy";
const RIGHT_COPY: &str = "__right_copy";

/// Mends the plan of a statement, as it comes from SQL.
///
/// This cannot be a rule, since a rule may be given a plan that was optimized before. In that, an
/// `EXISTS` with `IS NOT DISTINCT FROM` has become the very same join.
pub(crate) fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if ignores_copies(&join) => numbered(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// Whether `join` is a set operation whose left side may have a row twice.
///
/// That of a view was mended when the view was created.
fn ignores_copies(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
        && !join.schema.has_column_with_unqualified_name(LEFT_COPY)
}

fn numbered(join: Join) -> Result<LogicalPlan> {
    let columns = join.left.schema().columns();
    let left = with_copy_number(join.left, LEFT_COPY)?;
    let right = with_copy_number(join.right, RIGHT_COPY)?;
    let mut on = join.on;
    on.push((
        Column::from_name(LEFT_COPY).into(),
        Column::from_name(RIGHT_COPY).into(),
    ));
    let join = Join::try_new(
        left,
        right,
        on,
        join.filter,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    )?;
    LogicalPlanBuilder::from(LogicalPlan::Join(join))
        .project(columns.into_iter().map(Expr::Column))?
        .build()
}

/// `rows` with a further column, which counts from 1 among the rows that are equal.
fn with_copy_number(rows: Arc<LogicalPlan>, name: &str) -> Result<Arc<LogicalPlan>> {
    let columns = rows.schema().columns().into_iter().map(Expr::Column);
    let number = row_number().partition_by(columns.collect()).build()?;
    let numbered = LogicalPlanBuilder::from(rows).window([number.alias(name)])?;
    numbered.build().map(Arc::new)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::testing::{MENDED, stock};

    #[tokio::test]
    async fn each_copy_of_a_row_is_matched_once() {
        let context = stock();
        for (operator, wrong, right) in [("EXCEPT", 1, 2), ("INTERSECT", 2, 1)] {
            let sql = format!("VALUES (1), (1), (2) {operator} ALL VALUES (1)");
            let frame = context.sql(&sql).await.unwrap();
            let mended = count_copies(frame.logical_plan().clone()).unwrap();
            let mended = context.execute_logical_plan(mended).await.unwrap();
            assert_eq!(mended.count().await.unwrap(), right, "{sql}");
            assert_eq!(frame.count().await.unwrap(), wrong, "{MENDED}.\n{sql}");
        }
    }
}
