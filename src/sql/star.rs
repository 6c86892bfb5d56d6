//! `INSERT ... SELECT *` from an inferred table.
//!
//! The order of an inferred table's columns is not the user's choice, so they are matched to the
//! target's by name.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Cte, Query, SelectItem, SetExpr, TableFactor};

use super::views::definition_of;
use super::{Planner, table_reference};
use crate::convert::Convert;
use crate::error::{Curable, Error, Result, refuse};
use crate::schema::REST;
use crate::statement::{StatementContext, session_zone};
use crate::table::MongoTable;

/// What the columns that a `*` passes on were inferred from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InferredFrom {
    AllDocuments,
    /// Other documents may have fields that are not among the columns.
    Sample,
}

impl Planner<'_> {
    /// Whether `query`, planned as `rows`, passes on the columns of an inferred table through `*`.
    ///
    /// It follows the stars down through subqueries, CTEs and views.
    pub(super) async fn inferred_star(
        &self,
        query: Query,
        rows: &LogicalPlan,
    ) -> Result<Option<InferredFrom>> {
        let mut pending = vec![query];
        let mut ctes: Vec<Cte> = Vec::new();
        let mut visited = HashSet::new();
        let mut found = None;
        while let Some(query) = pending.pop() {
            ctes.extend(query.with.into_iter().flat_map(|with| with.cte_tables));
            for factor in starred(&query.body) {
                let name = match factor {
                    TableFactor::Table {
                        name, args: None, ..
                    } => table_reference(&name)?,
                    TableFactor::Derived { subquery, .. } => {
                        pending.push(*subquery);
                        continue;
                    }
                    _ => continue,
                };
                let is_it =
                    |cte: &Cte| name.schema().is_none() && name.table() == cte.alias.name.value;
                if let Some(position) = ctes.iter().position(is_it) {
                    pending.push(*ctes.remove(position).query);
                } else if visited.insert(name.clone())
                    && let Some(table) = self.table(&name).await?
                {
                    if let Some(view) = definition_of(&*table) {
                        pending.push(*view.query);
                    } else if let Some(table) = table.downcast_ref() {
                        found = found.max(inferred_columns_in(rows, table));
                    }
                }
            }
        }
        Ok(found)
    }

    /// Checks that the columns of `rows` can be matched by name to `targets`.
    ///
    /// A column that the target lacks would be lost, so it is an error. `_id` may be left out, and
    /// so may a `_rest` that turns out to be NULL throughout.
    pub(super) fn check_names(
        &self,
        rows: LogicalPlan,
        targets: &[String],
        inferred_from: InferredFrom,
    ) -> Result<LogicalPlan> {
        let given = rows.schema().columns();
        let is_unseen =
            |name: &&String| *name != REST && given.iter().all(|column| column.name != **name);
        if inferred_from == InferredFrom::Sample
            && let Some(unseen) = targets.iter().find(is_unseen)
        {
            let error = Error::invalid(format!("there is no column {unseen}"));
            return Err(error.curable(Curable::Missing(unseen.clone())));
        }
        let mut names = HashSet::new();
        for name in given.iter().map(|column| &column.name) {
            if !names.insert(name) {
                refuse!(
                    "the query gives two columns called {name}",
                    advice = "list the columns that you want"
                );
            }
        }

        let extra: Vec<_> = given
            .iter()
            .filter(|column| !targets.contains(&column.name))
            .collect();
        let extra_names = extra.iter().map(|column| column.name.as_str());
        let lost: Vec<_> = extra_names
            .filter(|name| !matches!(*name, "_id" | REST))
            .collect();
        if let Some(first) = lost.first() {
            let lost = lost.join(", ");
            return Err(Error::invalid(format!("it has no place for {lost}"))
                .advise(format!(
                    "add them to the table, or write SELECT * EXCEPT ({lost})"
                ))
                .suggest(first, targets));
        }
        if extra.iter().any(|column| column.name == "_id") {
            let notice = "_id is not written, since the target has no column of that name";
            StatementContext::of(self.state.config())
                .progress
                .notice(notice.to_owned());
        }
        let Some(rest) = extra.into_iter().find(|column| column.name == REST) else {
            return Ok(rows);
        };
        // The filter keeps every row, or fails on the first that has something in `_rest`.
        let no_column = Arc::new(Field::new(REST, DataType::Null, true));
        let zone = session_zone(self.state.config_options())?;
        let converted = Convert::call(Expr::Column(rest.clone()), &no_column, &zone);
        Ok(LogicalPlanBuilder::from(rows)
            .filter(converted.is_null())?
            .build()?)
    }
}

/// What the columns of `table` were inferred from, if they were and `rows` has some of them.
fn inferred_columns_in(rows: &LogicalPlan, table: &MongoTable) -> Option<InferredFrom> {
    let mut names = table.columns().iter().map(|column| column.field.name());
    let passes_on = names.any(|name| rows.schema().has_column_with_unqualified_name(name));
    if !passes_on || !table.has_inferred_columns() {
        None
    } else if table.is_sampled() {
        Some(InferredFrom::Sample)
    } else {
        Some(InferredFrom::AllDocuments)
    }
}

/// The tables and subqueries that the `*` of a query expands, if it has one.
fn starred(body: &SetExpr) -> Vec<TableFactor> {
    let is_star = |item: &SelectItem| {
        matches!(
            item,
            SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
        )
    };
    match body {
        SetExpr::Select(select) if select.projection.iter().any(is_star) => {
            let mut factors = Vec::new();
            for from in &select.from {
                factors.push(from.relation.clone());
                factors.extend(from.joins.iter().map(|join| join.relation.clone()));
            }
            factors
        }
        SetExpr::SetOperation { left, .. } => starred(left),
        SetExpr::Query(inner) => {
            vec![TableFactor::Derived {
                lateral: false,
                subquery: inner.clone(),
                alias: None,
                sample: None,
            }]
        }
        _ => Vec::new(),
    }
}
