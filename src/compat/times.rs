//! The walks over a plan for the patches of timestamps that need their types coerced.

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::walk::mend_each_expression;
use super::{clock_changes, finer_literals, lost_zones, to_char};

/// Applies [`lost_zones`] and [`to_char`]. It must run after DataFusion's type coercion.
#[derive(Debug)]
pub(super) struct CoercedTimes;

impl AnalyzerRule for CoercedTimes {
    fn name(&self) -> &str {
        "coerced_times"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| mend_each_expression(node, mend_casts))
            .data()
    }
}

/// Applies [`clock_changes`] and [`finer_literals`].
///
/// It must run after the patch of `INSERT`, which looks for casts that this one replaces.
#[derive(Debug)]
pub(super) struct RestatedTimes;

impl AnalyzerRule for RestatedTimes {
    fn name(&self) -> &str {
        "restated_times"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| mend_each_expression(node, restate))
            .data()
    }
}

fn restate(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let restated =
        clock_changes::allow_for(&expr, schema).or_else(|| finer_literals::restate(&expr, schema));
    restated.map_or(Transformed::no(expr), Transformed::yes)
}

fn mend_casts(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let changed = match &mut expr {
        Expr::Cast(cast) => lost_zones::keep_wall_clock(cast, schema),
        Expr::ScalarFunction(call) => to_char::keep_unit(call, schema),
        _ => false,
    };
    Transformed::new_transformed(expr, changed)
}
