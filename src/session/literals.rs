//! Literals take the type of what they are compared with.
//!
//! DataFusion reads `9999999.4999999999` as a double and compares a DECIMAL with it as one. It compares a timestamp with
//! text or a date in nanoseconds, which end in 2262, and with a date in UTC, whatever the column's zone.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, Operator, cast, lit};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, VisitMut, VisitorMut};

use crate::raw::decimal::Decimal;

/// The precision and scale that hold a number as it is written.
fn decimal_type(decimal: Decimal) -> Option<(u8, i8)> {
    let digits = (decimal.whole_digits() + decimal.scale()).max(1);
    (digits <= 38).then_some((digits as u8, decimal.scale() as i8))
}

/// Before planning: a literal with more digits than a double has becomes a cast of its text.
pub(super) fn keep_digits(statement: &mut Statement) {
    let _ = match statement {
        Statement::Statement(statement) => statement.visit(&mut LongNumbers),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(&mut LongNumbers),
        Statement::Explain(explain) => return keep_digits(&mut explain.statement),
        _ => return,
    };
}

struct LongNumbers;

/// The number in `expr`, under any sign and brackets, unless it is read as an integer.
fn fraction_in(expr: &mut ast::Expr) -> Option<(&mut ast::Expr, String)> {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => fraction_in(inner),
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. })
            if text.parse::<u64>().is_err() =>
        {
            let text = text.clone();
            Some((expr, text))
        }
        _ => None,
    }
}

pub(super) fn loses_digits(text: &str) -> bool {
    let Some((written, (_, scale))) =
        Decimal::parse(text.as_bytes()).and_then(|written| Some((written, decimal_type(written)?)))
    else {
        return false;
    };
    Decimal::from_f64(written.to_f64()).and_then(|read| read.exact(scale)) != written.exact(scale)
}

/// If one of the numbers needs it, all become decimals, since a double among them would turn the others back.
fn make_exact<'a>(exprs: impl IntoIterator<Item = &'a mut ast::Expr>) {
    let numbers: Vec<_> = exprs.into_iter().filter_map(fraction_in).collect();
    if !numbers.iter().any(|(_, text)| loses_digits(text)) {
        return;
    }
    for (expr, text) in numbers {
        let Some((decimal, (precision, scale))) =
            Decimal::parse(text.as_bytes()).and_then(|decimal| Some((decimal, decimal_type(decimal)?)))
        else {
            continue;
        };
        let plain = ScalarValue::Decimal128(decimal.exact(scale), precision, scale)
            .cast_to(&DataType::Utf8)
            .map_or(text, |plain| plain.to_string());
        let data_type = ast::DataType::Decimal(ast::ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into()));
        *expr = ast::Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: Box::new(ast::Expr::value(ast::Value::SingleQuotedString(plain))),
            data_type,
            array: false,
            format: None,
        };
    }
}

impl VisitorMut for LongNumbers {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
        match expr {
            ast::Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship, right }
            | ast::Expr::IsDistinctFrom(left, right)
            | ast::Expr::IsNotDistinctFrom(left, right)
            | ast::Expr::Between { low: left, high: right, .. } => make_exact([&mut **left, &mut **right]),
            ast::Expr::InList { list, .. } => make_exact(list),
            ast::Expr::Cast { expr, data_type: ast::DataType::Decimal(_) | ast::DataType::Numeric(_), .. } => {
                make_exact([&mut **expr])
            }
            ast::Expr::Case { operand: Some(_), conditions, .. } => {
                make_exact(conditions.iter_mut().map(|when| &mut when.condition))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        match &mut *query.body {
            ast::SetExpr::Values(values) => {
                for column in 0..values.rows.first().map_or(0, |row| row.len()) {
                    make_exact(values.rows.iter_mut().filter_map(|row| row.get_mut(column)));
                }
            }
            ast::SetExpr::Select(select) => {
                for item in &mut select.projection {
                    if let ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } = item {
                        make_exact([expr]);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// After planning, when types are known and before DataFusion coerces them.
#[derive(Debug)]
pub(super) struct Comparisons;

impl FunctionRewrite for Comparisons {
    fn name(&self) -> &str {
        "literals_follow_columns"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let changed = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
            {
                follow(&binary.left, [&mut *binary.right], schema) || follow(&binary.right, [&mut *binary.left], schema)
            }
            Expr::Between(between) => {
                follow(&between.expr, [&mut *between.low, &mut *between.high], schema)
                    | follow(&between.low, [&mut *between.expr], schema)
            }
            Expr::InList(list) => follow(&list.expr, &mut list.list, schema),
            Expr::Case(Case { expr: Some(value), when_then_expr, .. }) => {
                follow(value, when_then_expr.iter_mut().map(|(when, _)| &mut **when), schema)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }
}

fn follow<'a>(leader: &Expr, followers: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let Ok(data_type) = leader.get_type(schema) else { return false };
    followers
        .into_iter()
        .filter_map(|follower| adapted(follower, &data_type, schema).map(|adapted| *follower = adapted))
        .count()
        > 0
}

fn adapted(expr: &Expr, to: &DataType, schema: &DFSchema) -> Option<Expr> {
    match (expr, to) {
        (Expr::Negative(inner), _) => adapted(inner, to, schema).map(|inner| Expr::Negative(Box::new(inner))),
        (Expr::Literal(ScalarValue::Float64(Some(double)), _), DataType::Decimal128(..)) => {
            let decimal = Decimal::from_f64(*double)?;
            let (precision, scale) = if double.fract() == 0.0 { (38, 0) } else { decimal_type(decimal)? };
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
            text.as_literal()?.try_as_str()??.parse::<f64>().ok().map(lit)
        }
        (Expr::Literal(text, _), DataType::Timestamp(TimeUnit::Millisecond, _))
            if let Some(text) = text.try_as_str() =>
        {
            let fraction =
                text?.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
            (fraction <= 3).then(|| cast(expr.clone(), to.clone()))
        }
        (_, DataType::Timestamp(..)) if expr.get_type(schema).ok()? == DataType::Date32 => {
            Some(cast(expr.clone(), to.clone()))
        }
        _ => None,
    }
}
