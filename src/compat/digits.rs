//! Before planning, turns a number with more digits than a double has into a cast of its text to DECIMAL.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem,
    SetExpr, VisitMut, VisitorMut,
};

use crate::raw::decimal::Decimal;

/// The functions whose result is one of their arguments.
pub(crate) const CHOOSING_FUNCTIONS: [&str; 6] =
    ["coalesce", "nvl", "ifnull", "nullif", "greatest", "least"];

/// The precision and scale that hold a number as it is written.
pub(crate) fn decimal_type(decimal: Decimal) -> Option<(u8, i8)> {
    let digits = (decimal.whole_digits() + decimal.scale()).max(1);
    (digits <= 38).then_some((digits as u8, decimal.scale() as i8))
}

pub(crate) fn loses_digits(text: &str) -> bool {
    let Some((written, (_, scale))) = parse(text) else {
        return false;
    };
    Decimal::from_f64(written.to_f64()).and_then(|read| read.exact(scale)) != written.exact(scale)
}

fn parse(text: &str) -> Option<(Decimal, (u8, i8))> {
    Decimal::parse(text.as_bytes()).and_then(|decimal| Some((decimal, decimal_type(decimal)?)))
}

pub(crate) fn keep_digits(statement: &mut Statement) {
    let _ = match statement {
        Statement::Statement(statement) => statement.visit(&mut LongNumbers),
        Statement::CopyTo(CopyToStatement {
            source: CopyToSource::Query(query),
            ..
        }) => query.visit(&mut LongNumbers),
        Statement::Explain(explain) => return keep_digits(&mut explain.statement),
        _ => return,
    };
}

/// Makes every number that these result columns may give exact, long or not: as a double it would be rounded to fit.
pub(crate) fn keep_all_digits(query: &mut ast::Query, wanted: impl Fn(usize) -> bool) {
    for (_, column) in result_columns(&mut query.body)
        .into_iter()
        .enumerate()
        .filter(|(position, _)| wanted(*position))
    {
        column
            .into_iter()
            .flat_map(fractions_in)
            .for_each(make_decimal);
    }
}

/// The expressions of each result column, across the rows of VALUES and the sides of a UNION, up to any `*`.
fn result_columns(body: &mut SetExpr) -> Vec<Vec<&mut Expr>> {
    let (mut columns, mut pending) = (Vec::<Vec<_>>::new(), vec![body]);
    while let Some(body) = pending.pop() {
        let mut rows: Vec<Vec<_>> = Vec::new();
        match body {
            SetExpr::Values(values) => {
                rows.extend(values.rows.iter_mut().map(|row| row.iter_mut().collect()))
            }
            SetExpr::Select(select) => {
                let exprs = select.projection.iter_mut().map_while(|item| match item {
                    SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                        Some(expr)
                    }
                    _ => None,
                });
                rows.push(exprs.collect());
            }
            SetExpr::Query(query) => pending.push(&mut query.body),
            SetExpr::SetOperation { left, right, .. } => {
                pending.extend([&mut **left, &mut **right])
            }
            _ => {}
        }
        for row in rows {
            columns.resize_with(columns.len().max(row.len()), Vec::new);
            columns
                .iter_mut()
                .zip(row)
                .for_each(|(column, expr)| column.push(expr));
        }
    }
    columns
}

fn number_in(expr: &Expr) -> Option<&str> {
    if let Expr::Value(ast::ValueWithSpan {
        value: ast::Value::Number(text, _),
        ..
    }) = expr
    {
        Some(text)
    } else {
        None
    }
}

/// The literals that `expr` may turn out to be, apart from those that are read as integers.
fn fractions_in(expr: &mut Expr) -> Vec<&mut Expr> {
    if number_in(expr).is_some_and(|text| text.parse::<u64>().is_err()) {
        return vec![expr];
    }
    match expr {
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => fractions_in(inner),
        Expr::Case {
            conditions,
            else_result,
            ..
        } => conditions
            .iter_mut()
            .map(|when| &mut when.result)
            .chain(else_result.as_deref_mut())
            .flat_map(fractions_in)
            .collect(),
        Expr::Function(ast::Function {
            name,
            args: FunctionArguments::List(list),
            ..
        }) if CHOOSING_FUNCTIONS.contains(&name.to_string().to_lowercase().as_str()) => {
            let arguments = list.args.iter_mut().filter_map(|argument| {
                if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument {
                    Some(expr)
                } else {
                    None
                }
            });
            arguments.flat_map(fractions_in).collect()
        }
        _ => Vec::new(),
    }
}

fn make_decimal(number: &mut Expr) {
    let Some((decimal, (precision, scale))) = number_in(number).and_then(parse) else {
        return;
    };
    let Ok(plain) =
        ScalarValue::Decimal128(decimal.exact(scale), precision, scale).cast_to(&DataType::Utf8)
    else {
        return;
    };
    *number = Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(Expr::value(ast::Value::SingleQuotedString(
            plain.to_string(),
        ))),
        data_type: ast::DataType::Decimal(ast::ExactNumberInfo::PrecisionAndScale(
            precision.into(),
            scale.into(),
        )),
        array: false,
        format: None,
    };
}

/// If one of the numbers needs it, all become decimals, since a double among them would turn the others back.
fn make_exact<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) {
    let numbers: Vec<_> = exprs.into_iter().flat_map(fractions_in).collect();
    if numbers
        .iter()
        .filter_map(|number| number_in(number))
        .any(loses_digits)
    {
        numbers.into_iter().for_each(make_decimal);
    }
}

struct LongNumbers;

impl VisitorMut for LongNumbers {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
        match expr {
            Expr::BinaryOp {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship,
                right,
            }
            | Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right)
            | Expr::Between {
                low: left,
                high: right,
                ..
            } => make_exact([&mut **left, &mut **right]),
            Expr::InList { list, .. } => make_exact(list),
            Expr::Cast {
                expr,
                data_type: ast::DataType::Decimal(_) | ast::DataType::Numeric(_),
                ..
            } => make_exact([&mut **expr]),
            Expr::Case {
                operand: Some(_),
                conditions,
                ..
            } => make_exact(conditions.iter_mut().map(|when| &mut when.condition)),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        result_columns(&mut query.body)
            .into_iter()
            .for_each(make_exact);
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<()> {
        if let ast::Statement::Execute { parameters, .. } = statement {
            parameters
                .iter_mut()
                .for_each(|parameter| make_exact([parameter]));
        }
        ControlFlow::Continue(())
    }
}
