//! DataFusion's `from_unixtime` ignores the session's time zone.
//!
//! It gives the time in UTC with no zone, which is then read as a local time. So in Shanghai,
//! `from_unixtime(0)` is midnight, where the clocks showed 08:00.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, lit};

/// Adds the session's zone to a call of `from_unixtime` that names none.
#[derive(Debug)]
pub(super) struct FromUnixtimeZone;

impl FunctionRewrite for FromUnixtimeZone {
    fn name(&self) -> &str {
        "from_unixtime_zone"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        _: &DFSchema,
        options: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        if let Expr::ScalarFunction(call) = &mut expr
            && call.name() == "from_unixtime"
            && call.args.len() == 1
            && let Some(zone) = &options.execution.time_zone
        {
            call.args.push(lit(zone));
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    }
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{Wrong, assert_patched, patched, rows};

    #[tokio::test]
    async fn seconds_are_shown_in_the_zone_of_the_session() {
        let sql = "SELECT to_char(from_unixtime(0), '%H:%M')";
        assert_patched(sql, Wrong::Rows("00:00"), "08:00").await;
    }

    #[tokio::test]
    async fn a_zone_that_is_named_stays() {
        let sql = "SELECT to_char(from_unixtime(0, '+02:00'), '%H:%M')";
        assert_eq!(rows(&patched(), sql).await, "02:00");
    }
}
