//! Takes a predicate apart into tests of single columns against literals.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::datatypes::DataType;
use bson::{Bson, Document, doc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::filter::{Branch, Filter, Selection, any_of};
use super::operand::{Operand, text_literal};
use super::{Target, all_of, numbers, text, times};
use crate::raw::Kind;
use crate::schema::{Column, Kinds, OnError, Origin, takes};

/// A list whose values take more than this is sent as the range from its least to its greatest.
const MAX_LIST_BYTES: usize = 4 << 20;
/// Predicates nested deeper are left to the scan. The server refuses a query past 100 levels.
const MAX_DEPTH: usize = 20;

/// What a value that is not NULL must be.
pub(super) enum Test<T> {
    In(Vec<T>),
    NotIn(Vec<T>),
    Range(Bound<T>, Bound<T>),
}

impl<T> Test<T> {
    pub fn try_map<U>(&self, convert: impl Fn(&T) -> Option<U>) -> Option<Test<U>> {
        let bound = |bound: &Bound<T>| match bound {
            Included(value) => convert(value).map(Included),
            Excluded(value) => convert(value).map(Excluded),
            Unbounded => Some(Unbounded),
        };
        Some(match self {
            Self::In(values) => Test::In(values.iter().map(&convert).collect::<Option<_>>()?),
            Self::NotIn(values) => Test::NotIn(values.iter().map(&convert).collect::<Option<_>>()?),
            Self::Range(lower, upper) => Test::Range(bound(lower)?, bound(upper)?),
        })
    }
}

impl Test<Bson> {
    /// The test as the server would make it of values of `class`.
    pub fn branch(self, class: Kinds) -> Branch {
        let end = |bound, included, excluded| match bound {
            Included(value) => Some((included, value)),
            Excluded(value) => Some((excluded, value)),
            Unbounded => None,
        };
        match self {
            Self::In(values) => Branch::new(class, "$in", values),
            Self::NotIn(values) => {
                Branch::new(Kinds::ALL, "$nin", [vec![Bson::Null], values].concat())
            }
            Self::Range(lower, upper) => {
                Branch::between(class, end(lower, "$gte", "$gt"), end(upper, "$lte", "$lt"))
            }
        }
    }
}

/// What a column type makes of a test.
pub(super) struct Values {
    pub selection: Selection,
    /// Among values of these kinds, those that match these branches satisfy the test.
    pub sure: Option<(Kinds, Vec<Branch>)>,
}

/// The kinds that are fetched whole beside the values of `judged` ones.
pub(super) fn other_than(judged: Kinds) -> Kinds {
    Kinds::ALL
        .without(judged)
        .without(Kinds::NULLS)
        .without(Kinds::ARRAY)
}

impl Target<'_> {
    /// A superset of the rows for which `predicate` is `truth`. Those for which it is NULL need not be in either.
    pub(super) fn rows_where(&self, predicate: &Expr, truth: bool) -> Filter {
        self.rows_within(predicate, truth, 0)
            .unwrap_or(Filter::Unknown)
    }

    fn rows_within(&self, predicate: &Expr, truth: bool, depth: usize) -> Option<Filter> {
        let rows = |predicate: &Expr, truth| {
            self.rows_within(predicate, truth, depth + 1)
                .unwrap_or(Filter::Unknown)
        };
        let is = |inner: &Expr, value: bool, holds: bool| {
            if holds {
                rows(inner, value)
            } else {
                Filter::any([rows(inner, !value), rows(&inner.clone().is_null(), true)])
            }
        };
        Some(match predicate {
            _ if depth > MAX_DEPTH => return None,
            Expr::Alias(alias) => rows(&alias.expr, truth),
            Expr::Not(inner) => rows(inner, !truth),
            Expr::IsTrue(inner) => is(inner, true, truth),
            Expr::IsNotTrue(inner) => is(inner, true, !truth),
            Expr::IsFalse(inner) => is(inner, false, truth),
            Expr::IsNotFalse(inner) => is(inner, false, !truth),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => {
                self.nullness(self.operand(inner)?, truth)?
            }
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => {
                self.nullness(self.operand(inner)?, !truth)?
            }
            Expr::Literal(value, _) if *value == ScalarValue::from(truth) => Filter::all([]),
            Expr::Literal(..) => Filter::any([]),
            Expr::BinaryExpr(BinaryExpr {
                op: op @ (Operator::And | Operator::Or),
                ..
            }) => {
                let parts = chain(predicate, *op)
                    .into_iter()
                    .map(|part| rows(part, truth));
                if (*op == Operator::And) == truth {
                    Filter::all(parts)
                } else {
                    Filter::any(parts)
                }
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                match (left.as_literal(), right.as_literal()) {
                    (_, Some(literal)) => {
                        self.comparison(left, if truth { *op } else { op.negate()? }, literal)?
                    }
                    (Some(literal), _) => self.comparison(
                        right,
                        if truth { *op } else { op.negate()? }.swap()?,
                        literal,
                    )?,
                    _ => return None,
                }
            }
            Expr::Between(between) => {
                let value = || between.expr.as_ref().clone();
                rows(
                    &value()
                        .gt_eq(*between.low.clone())
                        .and(value().lt_eq(*between.high.clone())),
                    truth != between.negated,
                )
            }
            Expr::InList(list) => {
                let values: Vec<_> = list
                    .list
                    .iter()
                    .map(Expr::as_literal)
                    .collect::<Option<_>>()?;
                match (
                    truth != list.negated,
                    values.iter().any(|value| value.is_null()),
                ) {
                    (false, true) => Filter::any([]),
                    (false, false) => self.test(self.operand(&list.expr)?, Test::NotIn(values))?,
                    (true, _) => match one_of(values) {
                        exact @ Test::In(_) => self.test(self.operand(&list.expr)?, exact)?,
                        wider => Filter::all([
                            self.test(self.operand(&list.expr)?, wider)?,
                            Filter::Unknown,
                        ]),
                    },
                }
            }
            Expr::Like(like) if truth == like.negated => {
                self.not_null(&self.operand(&like.expr)?.column, false)?
            }
            Expr::Like(like) if like.escape_char.is_none_or(|escape| escape == '\\') => self
                .matching(
                    &like.expr,
                    &text::literal_runs(text_literal(&like.pattern)?),
                    like.case_insensitive,
                )?,
            Expr::ScalarFunction(call) if truth && call.name() != "get_field" => {
                match (call.name(), &call.args[..]) {
                    ("starts_with", [value, prefix]) => {
                        self.matching(value, &[text_literal(prefix)?.to_owned()], false)?
                    }
                    ("array_has", [list, item]) => self.has_item(list, item.as_literal()?)?,
                    _ => return None,
                }
            }
            _ => self.comparison(predicate, Operator::Eq, &truth.into())?,
        })
    }

    fn comparison(&self, expr: &Expr, op: Operator, literal: &ScalarValue) -> Option<Filter> {
        let operand = self.operand(expr)?;
        let test = match op {
            Operator::IsDistinctFrom | Operator::IsNotDistinctFrom if literal.is_null() => {
                return self.nullness(operand, op == Operator::IsNotDistinctFrom);
            }
            _ if literal.is_null() => return None,
            Operator::IsDistinctFrom => {
                return Some(Filter::any([
                    self.comparison(expr, Operator::NotEq, literal)?,
                    self.nullness(operand, true)?,
                ]));
            }
            Operator::Eq | Operator::IsNotDistinctFrom => Test::In(vec![literal]),
            Operator::NotEq => Test::NotIn(vec![literal]),
            Operator::Lt => Test::Range(Unbounded, Excluded(literal)),
            Operator::LtEq => Test::Range(Unbounded, Included(literal)),
            Operator::Gt => Test::Range(Excluded(literal), Unbounded),
            Operator::GtEq => Test::Range(Included(literal), Unbounded),
            _ => return None,
        };
        self.test(operand, test)
    }

    fn test(&self, operand: Operand, test: Test<&ScalarValue>) -> Option<Filter> {
        if !matches!(operand.column.origin, Origin::Path(_)) {
            return None;
        }
        match self.values(&operand, &test) {
            Some(values) => self.select(&operand.column, values),
            None => self.not_null(&operand.column, false),
        }
    }

    fn values(&self, operand: &Operand, test: &Test<&ScalarValue>) -> Option<Values> {
        let column = &operand.column;
        match (&operand.time, column.field.data_type()) {
            (Some(view), _) if operand.of_object_id => Some(text::created_within(
                &view.spans(test)?,
                self.text_rules(column),
            )),
            (Some(view), _) => Some(times::values(
                &view.spans(test)?,
                self.time_field.is_some() && column.path()?.dotted().as_deref() == self.time_field,
            )),
            (None, DataType::Boolean) => {
                let class = Kinds::of(&[Kind::Boolean]);
                let branch = test
                    .try_map(|value| {
                        if let ScalarValue::Boolean(value) = value {
                            value.map(Bson::Boolean)
                        } else {
                            None
                        }
                    })?
                    .branch(class);
                Some(Values {
                    selection: Selection::new([branch.clone()], other_than(class)),
                    sure: Some((class, vec![branch])),
                })
            }
            (None, data_type) if data_type.is_string() => text::values(
                &test.try_map(|value| value.try_as_str()?)?,
                self.text_rules(column),
            ),
            (None, data_type) if data_type.is_numeric() => numbers::values(test, data_type),
            _ => None,
        }
    }

    fn text_rules(&self, column: &Column) -> text::TextRules {
        text::TextRules {
            takes: takes(&column.field, column.inferred),
            collated: self.collated,
            is_id: column.path().is_some_and(|path| path.0 == ["_id"]),
        }
    }

    fn matching(&self, expr: &Expr, runs: &[String], any_case: bool) -> Option<Filter> {
        let Operand {
            column, time: None, ..
        } = self.operand(expr)?
        else {
            return None;
        };
        let plain_text =
            matches!(column.origin, Origin::Path(_)) && column.field.data_type().is_string();
        match text::like(runs, any_case, self.text_rules(&column)).filter(|_| plain_text) {
            Some(selection) => self.select(
                &column,
                Values {
                    selection,
                    sure: None,
                },
            ),
            None => self.not_null(&column, false),
        }
    }

    /// A condition on a path is met by any item of an array there, and by a lone value.
    fn has_item(&self, list: &Expr, item: &ScalarValue) -> Option<Filter> {
        let (list, cast) = match list {
            Expr::Cast(cast) if let DataType::List(item) = cast.field.data_type() => {
                (&*cast.expr, Some(item.data_type()))
            }
            list => (list, None),
        };
        let column = super::column_of(list, self.columns)?;
        let DataType::List(field) = column.field.data_type() else {
            return None;
        };
        let operand = self.plain(Column {
            field: field.clone(),
            ..column.clone()
        });
        let operand = match cast {
            Some(to) => operand.cast(to)?,
            None => operand,
        };
        let selection = self.values(&operand, &Test::In(vec![item]))?.selection;
        self.select(
            &column,
            Values {
                selection: Selection {
                    of_items: true,
                    ..selection
                },
                sure: None,
            },
        )
    }

    fn nullness(&self, operand: Operand, null: bool) -> Option<Filter> {
        let column = &operand.column;
        match null {
            false => self.not_null(column, !operand.of_object_id),
            // A misfit is NULL too, and only the decoder can tell one.
            true if operand.of_object_id || self.rules.on_error == OnError::Null => None,
            true => {
                let misfits = other_than(
                    takes(&column.field, column.inferred)
                        .union(Kinds::NUMBERS)
                        .union(Kinds::TEXT),
                );
                let branch = Branch::new(Kinds::ALL, "$eq", Bson::Null);
                let selection = Selection {
                    of_items: true,
                    ..Selection::new(
                        [branch.clone()],
                        misfits.union(Kinds::of(&[Kind::Undefined])),
                    )
                };
                self.select(
                    column,
                    Values {
                        selection,
                        sure: Some((Kinds::ALL, vec![branch])),
                    },
                )
            }
        }
    }

    /// `$ne: null` would pass over an array that holds a null.
    fn not_null(&self, column: &Column, is_all_that_is_asked: bool) -> Option<Filter> {
        let takes = takes(&column.field, column.inferred);
        let branch = Branch::new(Kinds::ALL, "$ne", Bson::Null);
        let sure =
            (is_all_that_is_asked && takes != Kinds::NONE).then(|| (takes, vec![branch.clone()]));
        self.select(
            column,
            Values {
                selection: Selection::new([branch], takes.intersection(Kinds::ARRAY)),
                sure,
            },
        )
    }

    fn select(&self, column: &Column, values: Values) -> Option<Filter> {
        let path = column.path()?;
        let dotted = path.dotted()?;
        // Where misfits are skipped or nulled, only the decoder knows which documents count.
        let sure = values
            .sure
            .filter(|_| self.rules.on_error == OnError::Fail)
            .map(|(kinds, branches)| {
                let no_arrays = (1..=path.0.len()).map(
                    |depth| doc! { path.0[..depth].join("."): { "$not": { "$type": "array" } } },
                );
                let of_kind = if kinds == Kinds::ALL {
                    Document::new()
                } else {
                    doc! { &dotted: { "$type": kinds.names() } }
                };
                all_of(
                    [
                        any_of(
                            branches
                                .iter()
                                .map(|branch| branch.query(&dotted))
                                .collect(),
                        ),
                        of_kind,
                    ]
                    .into_iter()
                    .chain(no_arrays),
                )
            });
        Some(Filter::Select(Selection {
            path: dotted,
            sure,
            ..values.selection
        }))
    }
}

fn one_of(mut values: Vec<&ScalarValue>) -> Test<&ScalarValue> {
    values.retain(|value| !value.is_null());
    // Text may be sent in three forms: as itself, and as the number or binary value that reads the same.
    let bytes: usize = values
        .iter()
        .map(|value| {
            value
                .try_as_str()
                .flatten()
                .map_or(16, |text| 2 * text.len() + 40)
        })
        .sum();
    let order = |a: &&&ScalarValue, b: &&&ScalarValue| {
        a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal)
    };
    match (values.iter().min_by(order), values.iter().max_by(order)) {
        (Some(least), Some(greatest)) if bytes > MAX_LIST_BYTES => {
            Test::Range(Included(least), Included(greatest))
        }
        _ => Test::In(values),
    }
}

/// The operands of a run of one operator, without recursion: generated SQL chains thousands.
fn chain(expr: &Expr, operator: Operator) -> Vec<&Expr> {
    let (mut parts, mut pending) = (Vec::new(), vec![expr]);
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => {
                pending.extend([&**right, &**left])
            }
            part => parts.push(part),
        }
    }
    parts
}
