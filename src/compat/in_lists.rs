//! DataFusion merges two `IN` lists of one operand as sets, with no heed of columns or NULL.
//!
//! So `k IN (1, 2, 3, 4) AND k NOT IN (5, 6, 7, k)` passes a `k` of 1, and
//! `k NOT IN (1, 2, 3, 4) OR k NOT IN (5, 6, 7, 8)` passes a `k` of NULL.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use super::walk::mend_expressions;

/// Restates the lists that would be merged wrongly. It must run after DataFusion's type coercion.
#[derive(Debug)]
pub(super) struct InLists;

impl AnalyzerRule for InLists {
    fn name(&self) -> &str {
        "in_lists"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| mend_expressions(node, |root, _| restate(root)))
            .data()
    }
}

fn restate(root: Expr) -> Result<Transformed<Expr>> {
    let mut operands = HashSet::new();
    root.transform_up(|expr| match expr {
        Expr::InList(list) if !list.expr.is_volatile() => {
            let operand = list.expr.as_ref().clone();
            let is_first = operands.insert(operand.clone());
            let test = with_constants_alone(list);
            if is_first {
                return Ok(test);
            }
            // This changes no value, but the two lists no longer stand side by side.
            let unknown_if_null = operand.is_not_null().or(lit(ScalarValue::Boolean(None)));
            Ok(Transformed::yes(test.data.and(unknown_if_null)))
        }
        other => Ok(Transformed::no(other)),
    })
}

/// The same test, in which each item that reads a column or is NULL has a comparison of its own.
fn with_constants_alone(mut list: InList) -> Transformed<Expr> {
    let is_apart =
        |item: &mut Expr| item.any_column_refs() || item.contains_outer() || is_null(item);
    let apart: Vec<Expr> = list.list.extract_if(.., is_apart).collect();
    let operand = list.expr.as_ref().clone();
    let negated = list.negated;
    let changed = !apart.is_empty();
    let mut test = Expr::InList(list);
    for item in apart {
        test = if negated {
            test.and(operand.clone().not_eq(item))
        } else {
            test.or(operand.clone().eq(item))
        };
    }
    Transformed::new_transformed(test, changed)
}

fn is_null(item: &Expr) -> bool {
    match item {
        Expr::Cast(cast) => is_null(&cast.expr),
        _ => item.as_literal().is_some_and(ScalarValue::is_null),
    }
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{Wrong, assert_patched};

    #[tokio::test]
    async fn two_lists_of_one_operand_heed_columns_and_nulls() {
        let conditions = [
            ("k IN (1, 2, 3, 4) AND k NOT IN (5, 6, 7, k)", "1", "0"),
            ("k IN (1, 2, 3, 4) AND k NOT IN (5, 6, 7, NULL)", "1", "0"),
            ("k NOT IN (1, 2, 3, 4) OR k NOT IN (5, 6, 7, 8)", "2", "1"),
        ];
        for (condition, wrong, right) in conditions {
            let sql = format!("SELECT count(*) FROM (VALUES (1), (NULL)) t(k) WHERE {condition}");
            assert_patched(&sql, Wrong::Rows(wrong), right).await;
        }
    }
}
