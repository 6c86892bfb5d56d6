//! `INSERT` into a collection with no declared columns. It takes any column of the query, as the
//! field of that column's name.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, SelectItem, SetExpr};

use super::Planner;
use super::insert::name_repeats;
use crate::compat::digits::keep_all_digits;
use crate::error::{Result, refuse};
use crate::schema::Column;
use crate::table::MongoTable;

impl Planner<'_> {
    /// `listed` is the statement's column list. Without one, the query's own names count.
    pub(super) async fn plan_insert_by_name(
        &self,
        table: &MongoTable,
        listed: Vec<String>,
        mut query: Query,
    ) -> Result<LogicalPlan> {
        let is_decimal = |name: &String| {
            let mut fields = table.columns().iter().map(|column| &column.field);
            fields.any(|field| field.name() == name && field.data_type().is_decimal())
        };
        keep_all_digits(&mut query, |position| {
            listed.get(position).is_some_and(is_decimal)
        });
        if listed.is_empty() {
            check_named(&query.body)?;
        } else {
            name_repeats(&mut query.body);
        }
        let rows = self.plan_query(query).await?;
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

        let mut seen = HashSet::new();
        let mut columns = Vec::new();
        for (name, source) in names.iter().zip(&sources) {
            if !seen.insert(name) {
                refuse!(
                    "two columns are called {name}",
                    advice = "rename one with AS"
                );
            }
            let field = source.as_ref().clone().with_name(name);
            columns.push(Column::named(Arc::new(field), true));
        }
        table.plan_insert(rows, columns, sources)
    }
}

/// Refuses a column that has no name of its own. DataFusion would name it after its expression.
fn check_named(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::Values(_) => refuse!(
            "a collection's fields have no order",
            advice = "name them, as in INSERT INTO c (a, b) VALUES ..."
        ),
        SetExpr::SetOperation { left, .. } => check_named(left),
        SetExpr::Query(inner) => check_named(&inner.body),
        SetExpr::Select(select) => {
            for item in &select.projection {
                if let SelectItem::UnnamedExpr(expr) = item
                    && !is_column(expr, select)
                {
                    refuse!(
                        "{expr} needs a name for its field",
                        advice = "give it one with AS"
                    );
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Whether `expr` is a whole column, as `amount` and `o.amount` are and `address.city` is not.
fn is_column(expr: &Expr, select: &Select) -> bool {
    match expr {
        Expr::Identifier(_) => true,
        Expr::CompoundIdentifier(parts) if let [table, _] = &parts[..] => {
            let table = table.to_string();
            let names_table = |from: String| from.split([' ', '.']).any(|word| word == table);
            select.from.iter().map(ToString::to_string).any(names_table)
        }
        _ => false,
    }
}
