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
    if let Some(binary) = predicate.downcast_ref::<BinaryExpr>()
        && matches!(binary.op(), Operator::And | Operator::Or)
    {
        let left = implied_by(binary.left());
        let right = implied_by(binary.right());
        return binary_expr(left, *binary.op(), right);
    }
    // A partitioned join picks the keys of one partition by a hash, in a CASE. That is true only
    // where one of its results is.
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

/// The logical expression that means the same as `expr`, if all of its parts are understood.
pub(crate) fn to_logical(expr: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some(ident(column.name()));
    }
    if let Some(literal) = expr.downcast_ref::<Literal>() {
        return Some(lit(literal.value().clone()));
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let left = to_logical(binary.left())?;
        let right = to_logical(binary.right())?;
        return Some(binary_expr(left, *binary.op(), right));
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>() {
        let value = to_logical(list.expr())?;
        return Some(value.in_list(all_to_logical(list.list())?, list.negated()));
    }
    if let Some(is_null) = expr.downcast_ref::<IsNullExpr>() {
        return Some(to_logical(is_null.arg())?.is_null());
    }
    // A safe cast gives NULL where a logical cast would fail, so it does not mean the same.
    if let Some(cast) = expr.downcast_ref::<CastExpr>()
        && !cast.cast_options().safe
    {
        let value = Box::new(to_logical(cast.expr())?);
        return Some(Expr::Cast(Cast::new(value, cast.cast_type().clone())));
    }
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let function = Arc::new(call.fun().clone());
    let call = ScalarFunction::new_udf(function, all_to_logical(call.args())?);
    Some(Expr::ScalarFunction(call))
}

fn all_to_logical(exprs: &[Arc<dyn PhysicalExpr>]) -> Option<Vec<Expr>> {
    exprs.iter().map(to_logical).collect()
}
