//! The part of `INSERT` that is particular to collections.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::collect;
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, SetExpr};

use super::Session;
use super::insert::name_repeats;
use crate::compat::digits::keep_all_digits;
use crate::error::{Result, refuse};
use crate::schema::Column;
use crate::statement::Progress;
use crate::table::MongoTable;

impl Session {
    /// A collection with no declared columns takes any: each becomes the field of its name.
    pub(super) async fn insert_by_name(
        &self,
        table: &MongoTable,
        listed: Vec<String>,
        mut query: Query,
        state: &SessionState,
    ) -> Result<()> {
        if listed.is_empty() {
            check_named(&query.body)?;
        }
        let is_decimal = |name: &String| {
            table
                .columns()
                .iter()
                .any(|column| column.field.name() == name && column.field.data_type().is_decimal())
        };
        keep_all_digits(&mut query, |position| {
            listed.get(position).is_some_and(is_decimal)
        });
        if !listed.is_empty() {
            name_repeats(&mut query.body);
        }
        let rows = self.plan_query(&query, state).await?;
        let sources = rows.schema().fields().to_vec();
        let names = if listed.is_empty() {
            sources.iter().map(|field| field.name().clone()).collect()
        } else {
            listed
        };
        if names.len() != sources.len() {
            refuse!(
                "the query gives {} columns, and the list has {}",
                sources.len(),
                names.len()
            );
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(repeated) = names.iter().find(|name| !seen.insert(*name)) {
            refuse!("two columns are called {repeated}; rename one with AS");
        }
        let column = |(name, source): (String, &FieldRef)| {
            Column::named(Arc::new(source.as_ref().clone().with_name(name)), true)
        };
        insert_rows(
            table,
            names.into_iter().zip(&sources).map(column).collect(),
            sources,
            &rows,
            state,
        )
        .await
    }
}

/// DataFusion would name a field after the text of its expression.
fn check_named(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::Values(_) => {
            refuse!(
                "a collection's fields have no order; name them, as in INSERT INTO c (a, b) VALUES ..."
            )
        }
        SetExpr::SetOperation { left, .. } => check_named(left),
        SetExpr::Query(inner) => check_named(&inner.body),
        SetExpr::Select(select) => select.projection.iter().try_for_each(|item| match item {
            SelectItem::UnnamedExpr(Expr::Identifier(_)) => Ok(()),
            // `o.amount` is a column, and `address.city` a member.
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts))
                if parts.len() == 2
                    && select.from.iter().any(|from| {
                        from.to_string()
                            .split([' ', '.'])
                            .any(|word| word == parts[0].to_string())
                    }) =>
            {
                Ok(())
            }
            SelectItem::UnnamedExpr(expr) => {
                refuse!("{expr} needs a name for its field; give it one with AS")
            }
            _ => Ok(()),
        }),
        _ => Ok(()),
    }
}

pub(super) async fn insert_rows(
    table: &MongoTable,
    columns: Vec<Column>,
    sources: Vec<FieldRef>,
    rows: &LogicalPlan,
    state: &SessionState,
) -> Result<()> {
    let input = Arc::new(CoalescePartitionsExec::new(
        state.create_physical_plan(rows).await?,
    ));
    collect(
        table
            .plan_insert(
                input,
                columns,
                sources,
                &crate::statement::StatementContext::of(state.config())
                    .progress
                    .clone(),
            )
            .await?,
        state.task_ctx(),
    )
    .await?;
    Ok(())
}
