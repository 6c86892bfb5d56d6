//! Takes a predicate apart into conditions on single columns.
//!
//! Each function returns a superset of the rows for which its expression is `truth`. A row for
//! which it is NULL need be in neither the true nor the false set. `None` means that the
//! expression is not understood.

use std::cmp::Ordering;
use std::ops::Bound::{Excluded, Included, Unbounded};

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Like, Operator};

use super::Translator;
use super::condition::Condition;
use super::filter::Filter;
use super::like::literal_runs;
use super::operand::{GET_FIELD, text_literal};

/// A list whose values take more than this is sent as the range from its least to its greatest.
const MAX_LIST_BYTES: usize = 4 << 20;
/// Predicates nested deeper are left to the scan. The server refuses a query past 100 levels.
const MAX_DEPTH: usize = 20;

impl Translator<'_> {
    /// A superset of the rows for which `predicate`, which lies `depth` levels down, is `truth`.
    pub(super) fn rows_where(&self, predicate: &Expr, truth: bool, depth: usize) -> Filter {
        if depth > MAX_DEPTH {
            return Filter::Unknown;
        }
        self.dispatch(predicate, truth, depth + 1)
            .unwrap_or(Filter::Unknown)
    }

    /// Picks the rule for the form of `predicate`. `depth` is that of its operands.
    fn dispatch(&self, predicate: &Expr, truth: bool, depth: usize) -> Option<Filter> {
        match predicate {
            Expr::Alias(alias) => Some(self.rows_where(&alias.expr, truth, depth)),
            Expr::Not(inner) => Some(self.rows_where(inner, !truth, depth)),
            Expr::IsTrue(inner) => Some(self.is_value(inner, true, truth, depth)),
            Expr::IsNotTrue(inner) => Some(self.is_value(inner, true, !truth, depth)),
            Expr::IsFalse(inner) => Some(self.is_value(inner, false, truth, depth)),
            Expr::IsNotFalse(inner) => Some(self.is_value(inner, false, !truth, depth)),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => {
                self.nullness(&self.operand(inner)?, truth)
            }
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => {
                self.nullness(&self.operand(inner)?, !truth)
            }
            Expr::Literal(value, _) if *value == ScalarValue::from(truth) => Some(Filter::all([])),
            Expr::Literal(..) => Some(Filter::any([])),
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
                Some(self.junction(predicate, binary.op, truth, depth))
            }
            Expr::BinaryExpr(binary) => self.binary(binary, truth),
            Expr::Between(between) => Some(self.between(between, truth, depth)),
            Expr::InList(list) => self.in_list(list, truth),
            Expr::Like(like) => self.like(like, truth),
            Expr::ScalarFunction(call) if truth && call.name() != GET_FIELD => self.true_call(call),
            // What is left can only be understood as a BOOLEAN column.
            _ => self.comparison(predicate, Operator::Eq, &truth.into()),
        }
    }

    /// `inner IS TRUE` or `inner IS FALSE`, as `value` says. It is false where `inner` is NULL.
    fn is_value(&self, inner: &Expr, value: bool, truth: bool, depth: usize) -> Filter {
        if truth {
            return self.rows_where(inner, value, depth);
        }
        let opposite = self.rows_where(inner, !value, depth);
        let null = self.rows_where(&inner.clone().is_null(), true, depth);
        Filter::any([opposite, null])
    }

    /// A run of `AND` or of `OR`. Where it is to be false, each takes the other's place.
    fn junction(&self, predicate: &Expr, op: Operator, truth: bool, depth: usize) -> Filter {
        let parts = operands_of_run(predicate, op)
            .into_iter()
            .map(|part| self.rows_where(part, truth, depth));
        if (op == Operator::And) == truth {
            Filter::all(parts)
        } else {
            Filter::any(parts)
        }
    }

    /// A comparison with a literal on either side.
    fn binary(&self, binary: &BinaryExpr, truth: bool) -> Option<Filter> {
        let op = if truth {
            binary.op
        } else {
            binary.op.negate()?
        };
        match binary.right.as_literal() {
            Some(literal) => self.comparison(&binary.left, op, literal),
            None => self.comparison(&binary.right, op.swap()?, binary.left.as_literal()?),
        }
    }

    fn between(&self, between: &Between, truth: bool, depth: usize) -> Filter {
        let above = between.expr.clone().gt_eq(*between.low.clone());
        let below = between.expr.clone().lt_eq(*between.high.clone());
        self.rows_where(&above.and(below), truth != between.negated, depth)
    }

    fn in_list(&self, list: &InList, truth: bool) -> Option<Filter> {
        let literals = list.list.iter().map(Expr::as_literal);
        let mut values = literals.collect::<Option<Vec<_>>>()?;
        if truth == list.negated {
            // With a NULL in the list, no value is known to be outside it.
            if values.iter().any(|value| value.is_null()) {
                return Some(Filter::any([]));
            }
            return self.meeting(&self.operand(&list.expr)?, &Condition::NotIn(values));
        }
        let operand = self.operand(&list.expr)?;
        values.retain(|value| !value.is_null());
        if list_bytes(&values) <= MAX_LIST_BYTES {
            return self.meeting(&operand, &Condition::In(values));
        }
        // The range holds other values too. The unknown part keeps any from counting as sure.
        let range = self.meeting(&operand, &range_around(&values)?)?;
        Some(Filter::all([range, Filter::Unknown]))
    }

    fn like(&self, like: &Like, truth: bool) -> Option<Filter> {
        if truth == like.negated {
            // All that is known of text that does not match is that it is not NULL.
            return self.narrowed_to_not_null(&self.operand(&like.expr)?.column);
        }
        if like.escape_char.is_some_and(|escape| escape != '\\') {
            return None;
        }
        let runs = literal_runs(text_literal(&like.pattern)?);
        self.containing(&like.expr, &runs, like.case_insensitive)
    }

    /// The rows for which a function returns true.
    fn true_call(&self, call: &ScalarFunction) -> Option<Filter> {
        match (call.name(), &call.args[..]) {
            ("starts_with", [value, prefix]) => {
                self.containing(value, &[text_literal(prefix)?.to_owned()], false)
            }
            ("array_has", [list, item]) => self.having_item(list, item.as_literal()?),
            _ => None,
        }
    }

    /// The rows for which `expr op literal` is true.
    fn comparison(&self, expr: &Expr, op: Operator, literal: &ScalarValue) -> Option<Filter> {
        let operand = self.operand(expr)?;
        if literal.is_null() {
            return match op {
                Operator::IsDistinctFrom => self.nullness(&operand, false),
                Operator::IsNotDistinctFrom => self.nullness(&operand, true),
                _ => None,
            };
        }
        let condition = match op {
            Operator::IsDistinctFrom => {
                let unequal = self.meeting(&operand, &Condition::NotIn(vec![literal]))?;
                return Some(Filter::any([unequal, self.nullness(&operand, true)?]));
            }
            Operator::Eq | Operator::IsNotDistinctFrom => Condition::In(vec![literal]),
            Operator::NotEq => Condition::NotIn(vec![literal]),
            Operator::Lt => Condition::Range(Unbounded, Excluded(literal)),
            Operator::LtEq => Condition::Range(Unbounded, Included(literal)),
            Operator::Gt => Condition::Range(Excluded(literal), Unbounded),
            Operator::GtEq => Condition::Range(Included(literal), Unbounded),
            _ => return None,
        };
        self.meeting(&operand, &condition)
    }
}

/// About how many bytes `values` take in a query.
///
/// Text may be sent in three forms: as itself, and as the number and the binary value that read
/// the same.
fn list_bytes(values: &[&ScalarValue]) -> usize {
    let bytes = |value: &&ScalarValue| match value.try_as_str().flatten() {
        Some(text) => 2 * text.len() + 40,
        None => 16,
    };
    values.iter().map(bytes).sum()
}

/// The range from the least of `values` to the greatest.
fn range_around<'a>(values: &[&'a ScalarValue]) -> Option<Condition<&'a ScalarValue>> {
    let order = |a: &&ScalarValue, b: &&ScalarValue| a.partial_cmp(b).unwrap_or(Ordering::Equal);
    let least = values.iter().copied().min_by(order)?;
    let greatest = values.iter().copied().max_by(order)?;
    Some(Condition::Range(Included(least), Included(greatest)))
}

/// The operands of a run of one operator. It does not recurse, as generated SQL chains thousands.
fn operands_of_run(expr: &Expr, operator: Operator) -> Vec<&Expr> {
    let mut operands = Vec::new();
    let mut pending = vec![expr];
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => {
                pending.push(right);
                pending.push(left);
            }
            operand => operands.push(operand),
        }
    }
    operands
}
