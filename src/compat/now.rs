//! DataFusion's `now()` is in nanoseconds.
//!
//! BSON's dates are in milliseconds. So `INSERT INTO t VALUES (now())` would not fit a TIMESTAMP
//! column without loss, and `coalesce(expires, now())` fails on a date past 2262, where
//! nanoseconds end.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::raw::time::Zone;

/// `now()` and `current_timestamp`, in milliseconds and in the session's zone.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Now {
    signature: Signature,
    aliases: [String; 1],
    zone: Arc<str>,
}

impl Now {
    pub fn new(zone: &Zone) -> Self {
        Self {
            signature: Signature::nullary(Volatility::Stable),
            aliases: ["current_timestamp".to_owned()],
            zone: zone.name.clone(),
        }
    }
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        let zone = Some(self.zone.clone());
        Ok(DataType::Timestamp(TimeUnit::Millisecond, zone))
    }

    /// Always fails, which keeps constant folding from giving each call a time of its own.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("now() has a value only within a statement")
    }

    /// Replaces the call with the time at which its statement started.
    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let Some(start) = context.query_execution_start_time() else {
            return Ok(ExprSimplifyResult::Original(arguments));
        };
        let millis = Some(start.timestamp_millis());
        let now = ScalarValue::TimestampMillisecond(millis, Some(self.zone.clone()));
        Ok(ExprSimplifyResult::Simplified(lit(now)))
    }
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{Wrong, assert_patched, patched, rows};

    #[tokio::test]
    async fn now_is_in_milliseconds() {
        let wrong = Wrong::Rows(r#"Timestamp(ns, "Asia/Shanghai")"#);
        let right = r#"Timestamp(ms, "Asia/Shanghai")"#;
        assert_patched("SELECT arrow_typeof(now())", wrong, right).await;
    }

    #[tokio::test]
    async fn a_statement_has_one_time() {
        let sql = "SELECT now() = current_timestamp";
        assert_eq!(rows(&patched(), sql).await, "true");
    }
}
