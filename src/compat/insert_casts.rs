//! DataFusion's `INSERT` casts each value to its column's type, and a cast turns 3.7 into 3.
//!
//! Where the target is one of our tables, each of those casts becomes our conversion, which loses
//! nothing or fails. A [`Session`](crate::Session) plans its writes without such casts, so this is
//! for SQL that is run in a user's own context.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, WriteOp};
use datafusion::optimizer::AnalyzerRule;

use crate::convert::Convert;
use crate::files::FileTable;
use crate::raw::time::Zone;
use crate::statement::session_zone;
use crate::table::MongoTable;

#[derive(Debug)]
pub(super) struct InsertCasts;

impl AnalyzerRule for InsertCasts {
    fn name(&self) -> &str {
        "insert_converts_without_loss"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let LogicalPlan::Dml(mut insert) = plan else {
            return Ok(plan);
        };
        let is_ours = source_as_provider(&insert.target)
            .is_ok_and(|table| table.is::<FileTable>() || table.is::<MongoTable>());
        if is_ours && matches!(insert.op, WriteOp::Insert(_)) {
            let columns = insert.target.schema().fields().clone();
            replace_casts(
                Arc::make_mut(&mut insert.input),
                &columns,
                &session_zone(options)?,
            );
        }
        Ok(LogicalPlan::Dml(insert))
    }
}

/// The planner puts a projection over the query, with an alias for each of the target's `columns`.
/// Its casts are there, or in the rows of `VALUES` just below.
fn replace_casts(rows: &mut LogicalPlan, columns: &Fields, zone: &Zone) {
    let LogicalPlan::Projection(projection) = rows else {
        return;
    };
    for (expr, column) in projection.expr.iter_mut().zip(columns) {
        let Expr::Alias(alias) = expr else { continue };
        match &mut *alias.expr {
            Expr::Cast(cast) if matches!(*cast.expr, Expr::Column(_)) => {
                replace_cast(&mut alias.expr, column, zone)
            }
            Expr::Column(source) => {
                if let LogicalPlan::Values(values) = Arc::make_mut(&mut projection.input)
                    && let Some(position) = values.schema.maybe_index_of_column(source)
                {
                    for row in &mut values.values {
                        replace_cast(&mut row[position], column, zone);
                    }
                }
            }
            _ => {}
        }
    }
}

fn replace_cast(expr: &mut Expr, column: &FieldRef, zone: &Zone) {
    if let Expr::Cast(Cast { expr: value, field }) = expr
        && field.data_type() == column.data_type()
    {
        *expr = Convert::call(std::mem::take(value), column, zone);
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field, Schema};
    use datafusion::prelude::SessionContext;

    use super::*;
    use crate::{Error, install};

    /// Runs `insert` on a table `t` with one BIGINT column, and gives what the table then holds.
    async fn stored(context: &SessionContext, insert: &str) -> Result<String, Error> {
        let folder = tempfile::tempdir()?;
        let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]));
        let table = FileTable::parquet(folder.path().to_string_lossy()).schema(schema);
        context.deregister_table("t")?;
        context.register_table("t", Arc::new(table.build(&context.state()).await?))?;
        context.sql(insert).await?.collect().await?;
        let rows = context.sql("SELECT n FROM t").await?.collect().await?;
        Ok(arrow::util::display::array_value_to_string(
            rows[0].column(0),
            0,
        )?)
    }

    #[tokio::test]
    async fn a_fraction_is_not_cut_off() {
        let stock = SessionContext::new();
        let patched = SessionContext::new();
        install(&patched).unwrap();
        for insert in ["INSERT INTO t VALUES (3.7)", "INSERT INTO t SELECT 3.7"] {
            let cut = stored(&stock, insert).await.ok();
            assert_eq!(
                cut.as_deref(),
                Some("3"),
                "DataFusion has mended this: delete the patch"
            );
            let error = stored(&patched, insert).await.unwrap_err();
            assert!(error.message().contains("3.7"), "{error}");
        }
        for insert in [
            "INSERT INTO t VALUES (3.0)",
            "INSERT INTO t SELECT CAST(3.7 AS BIGINT)",
        ] {
            assert_eq!(stored(&patched, insert).await.unwrap(), "3");
        }
    }
}
