//! The notice for numbers that are ordered or compared as text.
//!
//! A field that holds numbers and other text is a STRING column, in which `999` comes after `2551`.

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, WindowFunctionDefinition,
};

use crate::error::Result;
use crate::schema::is_mixed;
use crate::statement::Progress;

/// The functions that order their arguments.
const ORDERING_FUNCTIONS: [&str; 4] = ["min", "max", "least", "greatest"];

/// Gives a notice for each such column that `plan` orders or compares.
pub(super) fn notice_mixed_columns(plan: &LogicalPlan, progress: &Progress) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        let check = |operand: &Expr| {
            if let Some(field) = mixed_text(operand, node) {
                let name = field.name();
                progress.notice(format!(
                    "{name} holds numbers among other values, so it is ordered and compared as \
                     text; for its numbers, use TRY_CAST(... AS DOUBLE)"
                ));
            }
        };
        if let LogicalPlan::Sort(sort) = node {
            sort.expr.iter().for_each(|key| check(&key.expr));
        }
        node.apply_expressions(|root| {
            root.apply(|expr| {
                compared_by(expr).into_iter().for_each(&check);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(())
}

/// The field of `operand`, if it is a text column or member of the inputs that holds numbers.
fn mixed_text(operand: &Expr, node: &LogicalPlan) -> Option<FieldRef> {
    if !matches!(operand, Expr::Column(_) | Expr::ScalarFunction(_)) {
        return None;
    }
    let inputs = node.inputs();
    let (_, field) = inputs
        .iter()
        .find_map(|input| operand.to_field(input.schema().as_ref()).ok())?;
    (field.data_type().is_string() && is_mixed(&field)).then_some(field)
}

/// The operands that `expr` itself orders or compares.
fn compared_by(expr: &Expr) -> Vec<&Expr> {
    let orders = |name: &str| ORDERING_FUNCTIONS.contains(&name);
    let is_text = |side: &Expr| {
        side.as_literal()
            .is_some_and(|own| own.data_type().is_string())
    };
    let mut operands: Vec<&Expr> = Vec::new();
    match expr {
        Expr::BinaryExpr(binary) => {
            let sides = [&*binary.left, &*binary.right];
            match binary.op {
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                    operands.extend(sides);
                }
                // Whoever looks for a given text means the text.
                Operator::Eq | Operator::NotEq if !sides.into_iter().any(is_text) => {
                    operands.extend(sides);
                }
                _ => {}
            }
        }
        Expr::InList(list) if !list.list.iter().any(is_text) => operands.push(&list.expr),
        Expr::Between(between) => operands.push(&between.expr),
        Expr::ScalarFunction(call) if orders(call.name()) => operands.extend(&call.args),
        Expr::AggregateFunction(call) => {
            operands.extend(call.params.order_by.iter().map(|key| &key.expr));
            if orders(call.func.name()) {
                operands.extend(&call.params.args);
            }
        }
        Expr::WindowFunction(call) => {
            operands.extend(call.params.order_by.iter().map(|key| &key.expr));
            if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun
                && orders(function.name())
            {
                operands.extend(&call.params.args);
            }
        }
        _ => {}
    }
    operands
}
