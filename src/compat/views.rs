//! DataFusion coerces the types of a view when it creates the view, and runs no other rule first.
//!
//! By the time that a query reads the view, its literals have been cast DataFusion's way. So
//! `amount = 123456.78` goes through a double in a view, and misses that very amount, although the
//! same text in a query is patched.

use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;

use super::rewrites;
use crate::error::Result;

/// Applies the patches that must come before type coercion. Call it before creating a view.
///
/// `plan` is that of the `CREATE VIEW` statement, or of its query.
pub(crate) fn prepare_view(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    Ok(ApplyFunctionRewrites::new(rewrites()).analyze(plan, options)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::testing::{MENDED, patched, rows, stock};

    const CREATE: &str = "CREATE VIEW v AS SELECT amount = 123456.78 AS equal \
                          FROM (SELECT CAST('123456.78' AS DECIMAL(38,18)) AS amount)";

    #[tokio::test]
    async fn datafusion_coerces_a_view_as_it_is_created() {
        let context = stock();
        rows(&context, "CREATE VIEW v AS SELECT 1 = 0.5 AS equal").await;
        let view = context.table_provider("v").await.unwrap();
        let plan = view.get_logical_plan().unwrap().to_string();
        assert!(plan.contains("CAST("), "{MENDED}.\n{plan}");

        let script = format!("{CREATE}; SELECT * FROM v");
        assert_eq!(rows(&patched(), &script).await, "false", "{MENDED}");
    }

    #[tokio::test]
    async fn the_literals_of_a_prepared_view_follow_their_columns() {
        let context = patched();
        let state = context.state();
        let plan = state.create_logical_plan(CREATE).await.unwrap();
        let plan = prepare_view(plan, state.config_options()).unwrap();
        context.execute_logical_plan(plan).await.unwrap();
        assert_eq!(rows(&context, "SELECT * FROM v").await, "true");
    }
}
