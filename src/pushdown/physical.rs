//! Turns the physical expressions that arrive late, such as a join's keys, back into logical ones.

use std::sync::Arc;

use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Cast, Expr, Operator, binary_expr, ident, lit};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNullExpr, Literal,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

/// A predicate that is true wherever `predicate` is. What is not understood counts as true.
pub(crate) fn implied_by(predicate: &Arc<dyn PhysicalExpr>) -> Expr {
    if let Some(binary) = predicate
        .downcast_ref::<BinaryExpr>()
        .filter(|binary| matches!(binary.op(), Operator::And | Operator::Or))
    {
        return binary_expr(
            implied_by(binary.left()),
            *binary.op(),
            implied_by(binary.right()),
        );
    }
    // A partitioned join picks the keys of one partition by a hash.
    if let Some(case) = predicate.downcast_ref::<CaseExpr>() {
        return case
            .when_then_expr()
            .iter()
            .map(|(_, then)| then)
            .chain(case.else_expr())
            .map(implied_by)
            .fold(lit(false), Expr::or);
    }
    to_logical(predicate).unwrap_or(lit(true))
}

pub(crate) fn to_logical(expr: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    let all =
        |exprs: &[Arc<dyn PhysicalExpr>]| exprs.iter().map(to_logical).collect::<Option<Vec<_>>>();
    Some(if let Some(column) = expr.downcast_ref::<Column>() {
        ident(column.name())
    } else if let Some(literal) = expr.downcast_ref::<Literal>() {
        lit(literal.value().clone())
    } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        binary_expr(
            to_logical(binary.left())?,
            *binary.op(),
            to_logical(binary.right())?,
        )
    } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
        to_logical(list.expr())?.in_list(all(list.list())?, list.negated())
    } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
        to_logical(test.arg())?.is_null()
    } else if let Some(cast) = expr
        .downcast_ref::<CastExpr>()
        .filter(|cast| !cast.cast_options().safe)
    {
        Expr::Cast(Cast::new(
            Box::new(to_logical(cast.expr())?),
            cast.cast_type().clone(),
        ))
    } else {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        Expr::ScalarFunction(ScalarFunction::new_udf(
            Arc::new(call.fun().clone()),
            all(call.args())?,
        ))
    })
}
