//! DataFusion casts a number to a timestamp in whichever unit the type has, and to a date in days.
//!
//! The unit that was meant is a guess. Seconds that are read as milliseconds all fall in January
//! 1970, and `CAST(20230202 AS DATE)` is in the year 57358. Such a cast is refused.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::error::refuse;

/// Refuses a cast of a number to a time. It runs before DataFusion adds casts of its own.
#[derive(Debug)]
pub(super) struct NumberCasts;

impl FunctionRewrite for NumberCasts {
    fn name(&self) -> &str {
        "numbers_are_no_times"
    }

    fn rewrite(
        &self,
        expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        match &expr {
            Expr::Cast(cast) => check(&cast.expr, cast.field.data_type(), schema)?,
            Expr::TryCast(cast) => check(&cast.expr, cast.field.data_type(), schema)?,
            _ => {}
        }
        Ok(Transformed::no(expr))
    }
}

fn check(value: &Expr, target: &DataType, schema: &DFSchema) -> Result<()> {
    let is_number = || value.get_type(schema).is_ok_and(|from| from.is_numeric());
    match target {
        DataType::Timestamp(..) if is_number() => refuse!(
            "a number cannot be cast to TIMESTAMP, since its unit would be a guess",
            advice = "use to_timestamp_seconds, to_timestamp_millis or to_timestamp_micros"
        ),
        DataType::Date32 if is_number() => refuse!(
            "a number cannot be cast to DATE, since its unit would be a guess",
            advice = "use to_date(n) for days since 1970, to_date(CAST(n AS STRING), '%Y%m%d') \
                      for a number such as 20230202, or to_timestamp_seconds or to_timestamp_millis"
        ),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{MENDED, patched, rows, stock};

    #[tokio::test]
    async fn a_number_is_not_cast_to_a_time() {
        let sql = "SELECT CAST(1709632800 AS TIMESTAMP(3))";
        assert!(rows(&stock(), sql).await.starts_with("1970-01"), "{MENDED}");
        let outcome = patched().sql(sql).await.unwrap().collect().await;
        assert!(outcome.unwrap_err().to_string().contains("to_timestamp"));
    }
}
