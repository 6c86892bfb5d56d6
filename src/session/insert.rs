//! `INSERT` and `ALTER TABLE ... ADD PARTITION`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    self, AlterTableOperation, BinaryOperator, SelectItem, SetExpr,
};

use super::Session;
use super::collections::insert_rows;
use super::run::{run_to_end, table_reference};
use super::star::check_names;
use crate::compat::digits::keep_all_digits;
use crate::convert::{Convert, evaluate};
use crate::error::{Result, refuse, suggestion};
use crate::files::write::{FileWrite, Mode, PartitionColumn};
use crate::files::{ParquetTable, partition_name};
use crate::raw::time::Zone;
use crate::table::{MongoTable, NO_OVERWRITE, session_zone};

impl Session {
    async fn target(&self, name: &ast::ObjectName) -> Result<Arc<dyn TableProvider>> {
        let name = table_reference(name)?;
        match self.table(&name).await? {
            Some(table) => Ok(table),
            None => Err(self.no_such_table(&name).await.advise(
                "For a new collection, declare a table STORED AS MONGODB with OPTIONS (collection '...', create 'true')",
            )),
        }
    }

    /// A partition is there once it has files, so this only checks that it could be.
    pub(super) async fn add_partitions(
        &self,
        alter: &ast::AlterTable,
        state: &SessionState,
    ) -> Result<()> {
        let table = self.target(&alter.name).await?;
        for operation in &alter.operations {
            let (AlterTableOperation::AddPartitions { new_partitions, .. }, Some(table)) =
                (operation, table.downcast_ref::<ParquetTable>())
            else {
                refuse!("ALTER TABLE can only ADD PARTITION, to a Parquet table");
            };
            for partition in new_partitions {
                let ast::Partition::Partitions(values) = partition else {
                    refuse!("write the partition as PARTITION (pt='20230202')")
                };
                if let Some(open) = partition_columns(table.partitioned_by(), values, state)?
                    .iter()
                    .find(|column| column.fixed.is_none())
                {
                    refuse!("the partition needs a value for {}", open.field.name());
                }
            }
        }
        Ok(())
    }

    pub(super) async fn insert(&self, insert: &ast::Insert, state: &SessionState) -> Result<()> {
        let (ast::TableObject::TableName(name), Some(query), None, None, None, false, false) = (
            &insert.table,
            &insert.source,
            &insert.on,
            &insert.returning,
            &insert.or,
            insert.ignore,
            insert.replace_into,
        ) else {
            refuse!(
                "INSERT takes a table, an optional column list and PARTITION, and a query or VALUES"
            );
        };
        let table = self.target(name).await?;
        let (parquet, collection) = (
            table.downcast_ref::<ParquetTable>(),
            table.downcast_ref::<MongoTable>(),
        );
        if collection.is_some() && insert.overwrite {
            refuse!("{NO_OVERWRITE}");
        }
        let partitioned_by = partition_columns(
            parquet.map_or(&[], ParquetTable::partitioned_by),
            insert.partitioned.as_deref().unwrap_or_default(),
            state,
        )?;
        let is_fixed = |field: &FieldRef| {
            partitioned_by
                .iter()
                .any(|column| column.fixed.is_some() && column.field.name() == field.name())
        };
        let targets: Vec<_> = table
            .schema()
            .fields()
            .iter()
            .filter(|field| !is_fixed(field))
            .cloned()
            .collect();

        let mut listed: Vec<_> = insert
            .columns
            .iter()
            .filter_map(|name| name.0.last()?.as_ident())
            .chain(&insert.after_columns)
            .map(|name| name.value.clone())
            .collect();
        if let Some(collection) = collection.filter(|collection| collection.has_inferred_columns())
        {
            return self
                .insert_by_name(collection, listed, (**query).clone(), state)
                .await;
        }
        // Hive leaves dynamic partition columns out of the list, and takes them from the end of the query.
        let unlisted = partitioned_by.iter().filter(|column| {
            column.fixed.is_none() && !listed.is_empty() && !listed.contains(column.field.name())
        });
        listed.extend(
            unlisted
                .map(|column| column.field.name().clone())
                .collect::<Vec<_>>(),
        );
        if let Some(unknown) = listed.iter().enumerate().find(|(at, name)| {
            listed[..*at].contains(name) || targets.iter().all(|field| field.name() != *name)
        }) {
            refuse!(
                "{name} has no column {} left to fill{}",
                unknown.1,
                suggestion(
                    unknown.1,
                    targets
                        .iter()
                        .map(|field| field.name())
                        .filter(|name| !listed.contains(name))
                )
            );
        }
        if listed.is_empty() {
            listed = targets.iter().map(|field| field.name().clone()).collect();
        }

        let mut query = query.clone();
        let zone = session_zone(state.config_options())?;
        let filled: Vec<_> = listed
            .iter()
            .filter_map(|name| targets.iter().find(|field| field.name() == name))
            .collect();
        keep_all_digits(&mut query, |position| {
            filled.get(position).is_some_and(|field| {
                field.data_type().is_decimal() || field.data_type().is_string()
            })
        });
        name_repeats(&mut query.body);
        let mut rows = match &*query.body {
            SetExpr::Values(values)
                if query.limit_clause.is_none()
                    && collection.is_none_or(|collection| !collection.is_inferred())
                    && values.rows.iter().all(|row| row.len() == filled.len()) =>
            {
                plan_values(values, &filled, &zone, state)?
            }
            _ => self.plan_query(&query, state).await?,
        };
        let given = rows.schema().columns();
        let names = match self.inferred_star(*query, &rows).await? {
            Some(sampled) => {
                rows = check_names(rows, &listed, sampled, state)
                    .map_err(|error| error.at(format!("SELECT * is matched to {name} by name")))?;
                given.iter().map(|column| column.name.clone()).collect()
            }
            None if given.len() == listed.len() => listed,
            None => refuse!(
                "the query gives {} columns, and {name} takes {}: {}",
                given.len(),
                listed.len(),
                listed.join(", ")
            ),
        };
        let given_for = |field: &FieldRef| names.iter().position(|name| name == field.name());
        let sources = targets
            .iter()
            .map(|field| {
                given_for(field)
                    .map_or(field, |at| rows.schema().field(at))
                    .clone()
            })
            .collect();
        let values = targets.iter().enumerate().map(|(position, field)| {
            let value = given_for(field).map(|at| Expr::Column(given[at].clone()));
            let value = value
                .or_else(|| table.get_column_default(field.name()).cloned())
                .unwrap_or(lit(ScalarValue::Null));
            // A type that was only inferred from the documents so far does not bind new ones.
            let as_it_is =
                collection.is_some_and(|collection| collection.columns()[position].inferred);
            if as_it_is {
                value
            } else {
                Convert::call(value, field, &zone)
            }
            .alias(field.name())
        });
        let rows = LogicalPlanBuilder::from(rows).project(values)?.build()?;

        if let Some(collection) = collection {
            return insert_rows(
                collection,
                collection.columns().to_vec(),
                sources,
                &rows,
                state,
            )
            .await;
        }
        let Some(parquet) = parquet else {
            let operation = if insert.overwrite {
                InsertOp::Overwrite
            } else {
                InsertOp::Append
            };
            return run_to_end(
                LogicalPlanBuilder::insert_into(
                    rows,
                    table_reference(name)?,
                    provider_as_source(table.clone()),
                    operation,
                )?
                .build()?,
                state,
            )
            .await;
        };
        let mode = if insert.overwrite {
            Mode::Overwrite
        } else {
            Mode::Append
        };
        self.write(
            FileWrite {
                partitioned_by,
                ..FileWrite::new(
                    parquet.root().clone(),
                    mode,
                    parquet.options.clone(),
                    state.runtime_env().clone(),
                )
            },
            rows,
            state,
        )
        .await
    }
}

/// Converts each value by itself. DataFusion would first give a column's rows one type, and make 7 of '007' beside a 2.
fn plan_values(
    values: &ast::Values,
    fields: &[&FieldRef],
    zone: &Zone,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let row = |row: &[ast::Expr]| {
        row.iter()
            .zip(fields)
            .map(|(value, field)| constant(value, field, zone, state).map(lit))
            .collect::<Result<Vec<_>>>()
    };
    Ok(LogicalPlanBuilder::values(
        values
            .rows
            .iter()
            .map(|values| row(values))
            .collect::<Result<_>>()?,
    )?
    .build()?)
}

fn constant(
    value: &ast::Expr,
    field: &FieldRef,
    zone: &Zone,
    state: &SessionState,
) -> Result<ScalarValue> {
    let value = state.create_logical_expr_from_sql_expr(
        ast::ExprWithAlias {
            expr: value.clone(),
            alias: None,
        },
        &DFSchema::empty(),
    )?;
    Ok(evaluate(Convert::call(value, field, zone), state)?)
}

/// DataFusion wants the names of a query's columns to differ, which means nothing where they pair by position.
pub(super) fn name_repeats(body: &mut SetExpr) {
    match body {
        SetExpr::Select(select) => {
            let mut seen = HashSet::new();
            for (position, item) in select.projection.iter_mut().enumerate() {
                if let SelectItem::UnnamedExpr(expr) = item
                    && !seen.insert(expr.to_string())
                {
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias: ast::Ident::new(format!("column {}", position + 1)),
                    };
                }
            }
        }
        SetExpr::SetOperation { left, right, .. } => [left, right]
            .into_iter()
            .for_each(|side| name_repeats(side)),
        _ => {}
    }
}

/// Reads `PARTITION (pt='20230202', region)`.
fn partition_columns(
    fields: &[FieldRef],
    clause: &[ast::Expr],
    state: &SessionState,
) -> Result<Vec<PartitionColumn>> {
    let mut columns: Vec<_> = fields
        .iter()
        .map(|field| PartitionColumn {
            field: field.clone(),
            fixed: None,
        })
        .collect();
    let zone = session_zone(state.config_options())?;
    for item in clause {
        let (name, value) = match item {
            ast::Expr::Identifier(name) => (&name.value, None),
            ast::Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            } if let ast::Expr::Identifier(name) = &**left => (&name.value, Some(right)),
            other => refuse!("PARTITION takes name=value or a bare name, not {other}"),
        };
        let Some(column) = columns
            .iter_mut()
            .find(|column| column.field.name() == name && column.fixed.is_none())
        else {
            let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
            refuse!(
                "{name} is given twice, or is not a partition column; the table is partitioned by ({})",
                names.join(", ")
            );
        };
        if let Some(value) = value {
            let value = constant(value, &column.field, &zone, state)?;
            partition_name([(&column.field, &value)])?;
            column.fixed = Some(value);
        }
    }
    Ok(columns)
}
