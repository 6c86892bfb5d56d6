//! `INSERT ... SELECT *` from an inferred table, whose column order is not the user's, is matched by name.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Query, SelectItem, SetExpr, TableFactor};

use super::Session;
use super::run::table_reference;
use super::views::definition_of;
use crate::convert::Convert;
use crate::error::{Curable, Error, Result, refuse, suggestion};
use crate::schema::REST;
use crate::statement::Progress;
use crate::table::{MongoTable, session_zone};

/// What the `*` of a query expands, if it has one.
fn starred(body: &SetExpr) -> Vec<TableFactor> {
    match body {
        SetExpr::Select(select)
            if select.projection.iter().any(|item| {
                matches!(
                    item,
                    SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
                )
            }) =>
        {
            select
                .from
                .iter()
                .flat_map(|from| {
                    [&from.relation]
                        .into_iter()
                        .chain(from.joins.iter().map(|join| &join.relation))
                })
                .cloned()
                .collect()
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

impl Session {
    /// If the query passes on the columns of an inferred table: whether that table is only sampled.
    pub(super) async fn inferred_star(
        &self,
        query: Query,
        rows: &LogicalPlan,
    ) -> Result<Option<bool>> {
        let (mut pending, mut ctes, mut visited, mut found) =
            (vec![query], Vec::new(), Vec::new(), None);
        while let Some(query) = pending.pop() {
            ctes.extend(query.with.into_iter().flat_map(|with| with.cte_tables));
            for factor in starred(&query.body) {
                let name = match factor {
                    TableFactor::Derived { subquery, .. } => {
                        pending.push(*subquery);
                        continue;
                    }
                    TableFactor::Table {
                        name, args: None, ..
                    } => table_reference(&name)?,
                    _ => continue,
                };
                if let Some(cte) = ctes
                    .iter()
                    .position(|cte| name.schema().is_none() && name.table() == cte.alias.name.value)
                {
                    pending.push(*ctes.remove(cte).query);
                } else if let Some(table) = self
                    .table(&name)
                    .await?
                    .filter(|_| !visited.contains(&name))
                {
                    visited.push(name);
                    pending.extend(definition_of(&*table).map(|view| *view.query));
                    let shows =
                        table.schema().fields().iter().any(|field| {
                            rows.schema().has_column_with_unqualified_name(field.name())
                        });
                    found = found.max(
                        table
                            .downcast_ref::<MongoTable>()
                            .filter(|table| shows && table.has_inferred_columns())
                            .map(MongoTable::is_sampled),
                    );
                }
            }
        }
        Ok(found)
    }
}

/// A column that the target lacks would be lost, so it is an error. `_id` may be left out, and so may an empty `_rest`.
pub(super) fn check_names(
    rows: LogicalPlan,
    targets: &[String],
    sampled: bool,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let given = rows.schema().columns();
    let extra: Vec<_> = given
        .iter()
        .filter(|column| !targets.contains(&column.name))
        .collect();
    if let Some(unseen) = targets
        .iter()
        .find(|name| sampled && *name != REST && given.iter().all(|column| column.name != **name))
    {
        return Err(Error::invalid(format!("there is no column {unseen}"))
            .curable(Curable::Missing(unseen.clone())));
    }
    if let Some((_, repeated)) = given.iter().enumerate().find(|(at, column)| {
        given[..*at]
            .iter()
            .any(|earlier| earlier.name == column.name)
    }) {
        refuse!(
            "the query gives two columns called {}; list the columns that you want",
            repeated.name
        );
    }
    let lost: Vec<_> = extra
        .iter()
        .map(|column| column.name.as_str())
        .filter(|name| !matches!(*name, "_id" | REST))
        .collect();
    if let Some(first) = lost.first() {
        refuse!(
            "it has no place for {0}; add them to the table, or write SELECT * EXCEPT ({0}){1}",
            lost.join(", "),
            suggestion(first, targets)
        );
    }
    if extra.iter().any(|column| column.name == "_id") {
        crate::statement::StatementContext::of(state.config())
            .progress
            .clone()
            .notice("_id is not written, since the target has no column of that name".to_owned());
    }
    let Some(rest) = extra.iter().find(|column| column.name == REST) else {
        return Ok(rows);
    };
    let nowhere = Convert::call(
        Expr::Column((*rest).clone()),
        &Arc::new(Field::new(REST, DataType::Null, true)),
        &session_zone(state.config_options())?,
    );
    Ok(LogicalPlanBuilder::from(rows)
        .filter(nowhere.is_null())?
        .build()?)
}
