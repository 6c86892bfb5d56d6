//! DataFusion finds the column of a subquery by its name, which another column may have too.
//!
//! So `SELECT * FROM c WHERE k > ANY (SELECT k FROM c)` compares the inner `k` with itself, and
//! gives no row.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};

use super::first_column;

const VALUE: &str = "__value";

/// Gives a name of its own to the column of an `ANY`, an `ALL` or an `IN`.
pub(super) fn mend(mut expr: Expr) -> Result<Transformed<Expr>> {
    let rows = match &mut expr {
        Expr::SetComparison(test) => &mut test.subquery.subquery,
        Expr::InSubquery(test) => &mut test.subquery.subquery,
        _ => return Ok(Transformed::no(expr)),
    };
    if rows.schema().fields().len() != 1 {
        return Ok(Transformed::no(expr));
    }
    let value = first_column(rows).alias(VALUE);
    let renamed = LogicalPlanBuilder::from(rows.clone()).project([value])?;
    *rows = Arc::new(renamed.build()?);
    Ok(Transformed::yes(expr))
}

#[cfg(test)]
mod tests {
    use super::super::assert_ids;

    #[tokio::test]
    async fn a_table_is_compared_with_itself() {
        assert_ids("k > ANY (SELECT k FROM c)", "", "3").await;
    }
}
