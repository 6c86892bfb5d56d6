//! DataFusion takes `x IN (subquery)` for false where a NULL makes it unknown.
//!
//! So `k NOT IN (SELECT NULL) OR false` passes every row. Only the plainest `NOT IN` gets a join
//! that knows of NULLs, and that join is wrong for a constant and for a correlated subquery.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::can_hash;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, exists, in_subquery, lit,
};

use super::{first_column, has_subquery, is_correlated};

/// What must be right about a condition, given where it stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// Whether it is true, and it is one of the conditions that a `WHERE` joins by `AND`.
    Conjunct,
    /// Whether it is true. NULL may be taken for false.
    Truth,
    /// Whether it is false. NULL may be taken for true.
    Falsity,
    /// Which of the three values it has.
    Value,
}

impl Need {
    /// The need of the expressions of `node`.
    pub fn of(node: &LogicalPlan) -> Self {
        match node {
            LogicalPlan::Filter(_) => Self::Conjunct,
            _ => Self::Value,
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Conjunct | Self::Truth => Self::Falsity,
            Self::Falsity => Self::Truth,
            Self::Value => Self::Value,
        }
    }

    /// The need of the operands of `expr`, which has this one.
    fn within(self, expr: &Expr) -> Self {
        match expr {
            Expr::BinaryExpr(binary) => match (binary.op, self) {
                (Operator::Or, Self::Conjunct) => Self::Truth,
                (Operator::And | Operator::Or, _) => self,
                _ => Self::Value,
            },
            Expr::Not(_) => self.negated(),
            Expr::IsTrue(_) | Expr::IsNotTrue(_) => Self::Truth,
            _ => Self::Value,
        }
    }
}

/// Spells out each `IN` of `expr` whose NULL would be noticed.
pub(super) fn mend(expr: Expr, need: Need, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if !has_subquery(&expr) || need == Need::Conjunct && is_plain_not_in(&expr, schema) {
        return Ok(Transformed::no(expr));
    }
    let inner = need.within(&expr);
    expr.map_children(|operand| mend(operand, inner, schema))?
        .transform_data(|expr| match expr {
            Expr::InSubquery(test) => mend_test(test, need),
            other => Ok(Transformed::no(other)),
        })
}

/// Whether DataFusion gives `conjunct` its null-aware hash join, and that join is right.
fn is_plain_not_in(conjunct: &Expr, schema: &DFSchema) -> bool {
    let test = match conjunct {
        Expr::InSubquery(test) if test.negated => test,
        Expr::Not(inner) => match &**inner {
            Expr::InSubquery(test) if !test.negated => test,
            _ => return false,
        },
        _ => return false,
    };
    let value = &*test.expr;
    let columns = value.column_refs();
    let is_nullable = |expr: &Expr| expr.nullable(schema).unwrap_or(true);
    // DataFusion judges by the columns whether the value may be NULL.
    let expects_null = columns
        .iter()
        .any(|&column| is_nullable(&Expr::Column(column.clone())));
    !columns.is_empty()
        && (expects_null || !is_nullable(value))
        && value.get_type(schema).is_ok_and(|it| can_hash(&it))
        && !value.contains_outer()
        && !has_subquery(value)
        && !is_correlated(&test.subquery.subquery)
}

fn mend_test(test: InSubquery, need: Need) -> Result<Transformed<Expr>> {
    let need = if test.negated { need.negated() } else { need };
    let rows = test.subquery.subquery.clone();
    if matches!(need, Need::Conjunct | Need::Truth) || rows.schema().fields().len() != 1 {
        return Ok(Transformed::no(Expr::InSubquery(test)));
    }
    let value = *test.expr;
    let nulls = LogicalPlanBuilder::from(rows.clone()).filter(first_column(&rows).is_null())?;
    let has_null = has_rows(nulls)?;
    let has_any = has_rows(rows.clone().into())?;
    let mut unknown = has_null.or(value.clone().is_null().and(has_any));
    if need == Need::Value {
        unknown = unknown.and(lit(ScalarValue::Boolean(None)));
    }
    // Without IS TRUE, the simplifier would make a NOT IN of this again.
    let is_in = in_subquery(value, rows).is_true().or(unknown);
    Ok(Transformed::yes(if test.negated { !is_in } else { is_in }))
}

/// `EXISTS (rows)`. Uncorrelated, it is a join without keys, for which one row must do.
fn has_rows(rows: LogicalPlanBuilder) -> Result<Expr> {
    let rows = if is_correlated(rows.plan()) {
        rows
    } else {
        rows.limit(0, Some(1))?
    };
    Ok(exists(Arc::new(rows.build()?)))
}

#[cfg(test)]
mod tests {
    use super::super::{TABLES, assert_ids};
    use crate::compat::testing::{patched, rows};

    #[tokio::test]
    async fn a_null_makes_not_in_unknown() {
        assert_ids("k NOT IN (SELECT k FROM b) OR id = 1", "1\n3", "1").await;
        assert_ids("(k IN (SELECT k FROM b)) IS NULL", "", "3").await;
    }

    #[tokio::test]
    async fn the_plain_shape_stays_one_join() {
        let script = format!("{TABLES}; EXPLAIN SELECT id FROM c WHERE k NOT IN (SELECT k FROM b)");
        let plan = rows(&patched(), &script).await;
        assert_eq!(plan.matches("JoinExec").count(), 1, "{plan}");
    }
}
