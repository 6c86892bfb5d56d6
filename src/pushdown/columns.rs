//! Turns a condition on one column into a filter on its path, according to the column's type.

use arrow::datatypes::DataType;
use bson::{Bson, Document, doc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::condition::{Condition, Matches, SureMatches, other_than};
use super::filter::Filter;
use super::operand::{Operand, column_of};
use super::query::{all_of, any_of};
use super::selection::{Branch, Selection};
use super::text::TextColumn;
use super::{Translator, like, numbers, text, times};
use crate::raw::Kind;
use crate::schema::{Column, Kinds, OnError, Origin, Path, takes};

const BOOLEANS: Kinds = Kinds::of(&[Kind::Boolean]);

impl Translator<'_> {
    /// The rows whose `operand` meets `condition`.
    pub(super) fn meeting(
        &self,
        operand: &Operand,
        condition: &Condition<&ScalarValue>,
    ) -> Option<Filter> {
        if !matches!(operand.column.origin, Origin::Path(_)) {
            return None;
        }
        match self.matches(operand, condition) {
            Some(matches) => self.select(&operand.column, matches),
            None => self.narrowed_to_not_null(&operand.column),
        }
    }

    /// Asks the module for the operand's type which stored values meet `condition`.
    fn matches(&self, operand: &Operand, condition: &Condition<&ScalarValue>) -> Option<Matches> {
        let column = &operand.column;
        if let Some(view) = &operand.time {
            let spans = view.spans(condition)?;
            if operand.of_object_id {
                return Some(text::created_within(&spans, self.text_column(column)));
            }
            let only_dates =
                self.time_field.is_some() && column.path()?.dotted().as_deref() == self.time_field;
            return Some(times::matches(&spans, only_dates));
        }
        match column.field.data_type() {
            DataType::Boolean => boolean_matches(condition),
            data_type if data_type.is_string() => {
                let condition = condition.try_map(|value| value.try_as_str()?)?;
                text::matches(&condition, self.text_column(column))
            }
            data_type if data_type.is_numeric() => numbers::matches(condition, data_type),
            _ => None,
        }
    }

    fn text_column(&self, column: &Column) -> TextColumn {
        TextColumn {
            takes: takes(&column.field, column.inferred),
            collated: self.collated,
            is_id: column.path().is_some_and(|path| path.0 == ["_id"]),
        }
    }

    /// The rows where the text of `expr` starts with the first of `runs` and holds the others.
    pub(super) fn containing(
        &self,
        expr: &Expr,
        runs: &[String],
        any_case: bool,
    ) -> Option<Filter> {
        let operand = self.operand(expr)?;
        if operand.time.is_some() {
            return None;
        }
        let column = &operand.column;
        if matches!(column.origin, Origin::Path(_))
            && column.field.data_type().is_string()
            && let Some(selection) = like::selection(runs, any_case, self.text_column(column))
        {
            return self.select(column, Matches::unsure(selection));
        }
        self.narrowed_to_not_null(column)
    }

    /// The rows whose `list` has `item`.
    ///
    /// The server takes a condition on a path as met by any item of an array there, and by a lone
    /// value. That is how a list column reads the path too.
    pub(super) fn having_item(&self, mut list: &Expr, item: &ScalarValue) -> Option<Filter> {
        let mut compared_as = None;
        if let Expr::Cast(cast) = list
            && let DataType::List(cast_item) = cast.field.data_type()
        {
            list = &cast.expr;
            compared_as = Some(cast_item.data_type());
        }
        let column = column_of(list, self.columns)?;
        let DataType::List(item_field) = column.field.data_type() else {
            return None;
        };
        let mut items = self.bare_operand(Column {
            field: item_field.clone(),
            ..column.clone()
        });
        if let Some(data_type) = compared_as {
            items = items.cast(data_type)?;
        }
        let mut selection = self.matches(&items, &Condition::In(vec![item]))?.selection;
        selection.of_items = true;
        self.select(&column, Matches::unsure(selection))
    }

    /// The rows whose `operand` is NULL, or those where it is not.
    pub(super) fn nullness(&self, operand: &Operand, is_null: bool) -> Option<Filter> {
        let column = &operand.column;
        if operand.of_object_id {
            // Text that is no ObjectId has a NULL time, and the server cannot tell such text.
            if is_null {
                return None;
            }
            return self.narrowed_to_not_null(column);
        }
        if !is_null {
            return self.select(column, not_null_matches(column));
        }
        if self.rules.on_error == OnError::Null {
            // A misfit is NULL too, and only the decoder can tell one.
            return None;
        }
        self.select(column, null_matches(column))
    }

    /// The filter for a condition of which the server can judge only that NULL does not meet it.
    pub(super) fn narrowed_to_not_null(&self, column: &Column) -> Option<Filter> {
        self.select(column, Matches::unsure(not_null_matches(column).selection))
    }

    /// The filter for `matches` at the column's path, if a query can spell that path.
    fn select(&self, column: &Column, matches: Matches) -> Option<Filter> {
        let path = column.path()?;
        let mut selection = matches.selection;
        selection.path = path.dotted()?;
        // Where misfits are skipped or nulled, only the decoder knows which documents count.
        if self.rules.on_error == OnError::Fail {
            selection.sure = matches.sure.map(|sure| sure_query(&sure, path));
        }
        Some(Filter::Select(selection))
    }
}

/// The query for the documents that have one of the `sure` values at `path`.
///
/// The server would also match the items of an array, so no part of the path may be one.
fn sure_query(sure: &SureMatches, path: &Path) -> Document {
    let dotted = path.to_string();
    let values = any_of(sure.branches.iter().map(|branch| branch.query(&dotted)));
    let mut parts = vec![values];
    if sure.kinds != Kinds::ALL {
        parts.push(doc! { &dotted: { "$type": sure.kinds.names() } });
    }
    for depth in 1..=path.0.len() {
        let prefix = path.0[..depth].join(".");
        parts.push(doc! { prefix: { "$not": { "$type": "array" } } });
    }
    all_of(parts)
}

fn boolean_matches(condition: &Condition<&ScalarValue>) -> Option<Matches> {
    let condition = condition.try_map(|value| match value {
        ScalarValue::Boolean(value) => value.map(Bson::Boolean),
        _ => None,
    })?;
    let branch = condition.branch(BOOLEANS);
    Some(Matches {
        selection: Selection::new([branch.clone()], other_than(BOOLEANS)),
        sure: Some(SureMatches::new(BOOLEANS, branch)),
    })
}

/// The values that a column reads as NULL, and the types that are misfits in it.
fn null_matches(column: &Column) -> Matches {
    let takes = takes(&column.field, column.inferred);
    let misfits = other_than(takes.union(Kinds::NUMBERS).union(Kinds::TEXT));
    let kinds = misfits.union(Kinds::of(&[Kind::Undefined]));
    let branch = Branch::new(Kinds::ALL, "$eq", Bson::Null);
    let mut selection = Selection::new([branch.clone()], kinds);
    // An array that holds a null matches as well.
    selection.of_items = true;
    Matches {
        selection,
        sure: Some(SureMatches::new(Kinds::ALL, branch)),
    }
}

/// The values that a column does not read as NULL.
///
/// Arrays are asked for by type, since `$ne: null` would pass over one that holds a null.
fn not_null_matches(column: &Column) -> Matches {
    let takes = takes(&column.field, column.inferred);
    let branch = Branch::new(Kinds::ALL, "$ne", Bson::Null);
    Matches {
        selection: Selection::new([branch.clone()], takes.intersection(Kinds::ARRAY)),
        sure: (takes != Kinds::NONE).then(|| SureMatches::new(takes, branch)),
    }
}
