//! Literals take the type of what they are compared with.
//!
//! DataFusion reads `9999999.4999999999` as a double and compares a DECIMAL with it as one. It compares a timestamp with
//! text or a date in nanoseconds, which end in 2262, and with a date in UTC, whatever the column's zone.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, Operator, cast, lit};

use super::digits::{CHOOSING_FUNCTIONS, decimal_type};
use crate::raw::decimal::Decimal;

/// After planning, when types are known and before DataFusion coerces them.
#[derive(Debug)]
pub(crate) struct Comparisons;

impl FunctionRewrite for Comparisons {
    fn name(&self) -> &str {
        "literals_follow_columns"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        options: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let changed = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(
                    binary.op,
                    Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
                ) =>
            {
                follow(&binary.left, [&mut *binary.right], schema)
                    || follow(&binary.right, [&mut *binary.left], schema)
            }
            Expr::Between(between) => {
                follow(
                    &between.expr,
                    [&mut *between.low, &mut *between.high],
                    schema,
                ) | follow(&between.low, [&mut *between.expr], schema)
            }
            Expr::ScalarFunction(call) if CHOOSING_FUNCTIONS.contains(&call.name()) => {
                follow_any(call.args.iter_mut().collect(), schema)
            }
            Expr::Case(Case {
                expr: None,
                when_then_expr,
                else_expr,
            }) => follow_any(
                when_then_expr
                    .iter_mut()
                    .map(|(_, then)| then)
                    .chain(else_expr)
                    .map(|result| &mut **result)
                    .collect(),
                schema,
            ),
            Expr::ScalarFunction(call)
                if call.name() == "from_unixtime" && call.args.len() == 1 =>
            {
                call.args
                    .extend(options.execution.time_zone.clone().map(lit));
                true
            }
            Expr::InList(list) => {
                follow(&list.expr, &mut list.list, schema) | add_negative_zero(list, schema)
            }
            Expr::Case(Case {
                expr: Some(value),
                when_then_expr,
                ..
            }) => follow(
                value,
                when_then_expr.iter_mut().map(|(when, _)| &mut **when),
                schema,
            ),
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }
}

fn follow<'a>(
    leader: &Expr,
    followers: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
) -> bool {
    let Ok(data_type) = leader.get_type(schema) else {
        return false;
    };
    followers
        .into_iter()
        .filter_map(|follower| {
            adapted(follower, &data_type, schema).map(|adapted| *follower = adapted)
        })
        .count()
        > 0
}

/// `=` holds -0.0 equal to 0.0, but `IN` compares their bits.
fn add_negative_zero(list: &mut InList, schema: &DFSchema) -> bool {
    let is_zero = |item: &Expr| {
        item.as_literal()
            .filter(|value| value.data_type().is_numeric())
            .is_some_and(|value| {
                value
                    .cast_to(&DataType::Float64)
                    .is_ok_and(|float| float == 0.0.into())
            })
    };
    let needed = list
        .expr
        .get_type(schema)
        .is_ok_and(|data_type| data_type.is_floating())
        && list.list.iter().any(is_zero);
    list.list.extend(needed.then(|| lit(-0.0)));
    needed
}

/// For alternatives, of which the first timestamp or decimal leads.
fn follow_any(alternatives: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let leads = |expr: &&&mut Expr| {
        matches!(
            expr.get_type(schema),
            Ok(DataType::Timestamp(..) | DataType::Decimal128(..))
        )
    };
    let leader = alternatives
        .iter()
        .find(leads)
        .map(|leader| (**leader).clone());
    leader.is_some_and(|leader| follow(&leader, alternatives, schema))
}

fn adapted(expr: &Expr, to: &DataType, schema: &DFSchema) -> Option<Expr> {
    match (expr, to) {
        (Expr::Negative(inner), _) => {
            adapted(inner, to, schema).map(|inner| Expr::Negative(Box::new(inner)))
        }
        (Expr::Literal(ScalarValue::Float64(Some(double)), _), DataType::Decimal128(..)) => {
            let decimal = Decimal::from_f64(*double)?;
            let (precision, scale) = if double.fract() == 0.0 {
                (38, 0)
            } else {
                decimal_type(decimal)?
            };
            Some(lit(ScalarValue::Decimal128(
                Some(decimal.exact(scale)?),
                precision.min((decimal.whole_digits() + scale as u32).clamp(1, 38) as u8),
                scale,
            )))
        }
        // A float column must not be cast to DECIMAL, which has no NaN.
        (Expr::Cast(Cast { expr: text, field }), DataType::Float32 | DataType::Float64)
            if field.data_type().is_decimal() =>
        {
            text.as_literal()?
                .try_as_str()??
                .parse::<f64>()
                .ok()
                .map(lit)
        }
        (Expr::Literal(text, _), DataType::Timestamp(TimeUnit::Millisecond, _))
            if let Some(text) = text.try_as_str() =>
        {
            let fraction = text?.split_once('.').map_or(0, |(_, rest)| {
                rest.bytes().take_while(u8::is_ascii_digit).count()
            });
            (fraction <= 3).then(|| cast(expr.clone(), to.clone()))
        }
        (_, DataType::Timestamp(..)) if expr.get_type(schema).ok()? == DataType::Date32 => {
            Some(cast(expr.clone(), to.clone()))
        }
        _ => None,
    }
}
