//! The optimizer rule that tells a scan when only the first rows of some order are needed.
//!
//! The scan can then find those rows through an index. The sort or aggregate above it stays, so
//! the result is right even if the scan gives more.

use std::mem;
use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, TableScan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::MongoTable;
use super::scan::{End, MAX_END_ROWS};
use crate::pushdown::column_of;

/// Passes `ORDER BY ... LIMIT`, `min` and `max` down to the scan of a [`MongoTable`].
#[derive(Debug)]
pub(super) struct IndexRule;

impl OptimizerRule for IndexRule {
    fn name(&self) -> &str {
        "mongodb_index_ends"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match needed_ends(&plan) {
            Some(ends) => plan.map_children(|input| push_down(input, ends.clone())),
            None => Ok(Transformed::no(plan)),
        }
    }
}

/// The ends of its input that `plan` needs, or `None` if it needs every row.
fn needed_ends(plan: &LogicalPlan) -> Option<Vec<End<()>>> {
    match plan {
        LogicalPlan::Sort(sort) => Some(vec![end_of_sort(sort)?]),
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
            aggregate.aggr_expr.iter().map(end_of_aggregate).collect()
        }
        _ => None,
    }
}

/// Only the first key counts. Later keys order ties, and the scan keeps all of those.
fn end_of_sort(sort: &Sort) -> Option<End<()>> {
    let first = sort.expr.first()?;
    let rows = sort.fetch?;
    if !(1..=MAX_END_ROWS).contains(&rows) {
        return None;
    }
    Some(End {
        key: first.expr.clone(),
        compiled: (),
        order: SortOptions::new(!first.asc, first.nulls_first),
        rows,
    })
}

/// `min` and `max` each need the first row that is not NULL, unless they have a FILTER.
fn end_of_aggregate(aggregate: &Expr) -> Option<End<()>> {
    let Expr::AggregateFunction(call) = aggregate.clone().unalias_nested().data else {
        return None;
    };
    if call.params.filter.is_some() {
        return None;
    }
    let descending = match call.func.name() {
        "min" => false,
        "max" => true,
        _ => return None,
    };
    Some(End {
        key: call.params.args.first()?.clone(),
        compiled: (),
        order: SortOptions {
            descending,
            nulls_first: false,
        },
        rows: 1,
    })
}

/// Takes `ends` down to a scan, but only through nodes that keep every row.
fn push_down(plan: LogicalPlan, mut ends: Vec<End<()>>) -> Result<Transformed<LogicalPlan>> {
    // Each output column of the node, in terms of its input.
    let outputs: Vec<Expr> = match &plan {
        LogicalPlan::Projection(projection) => projection.expr.clone(),
        LogicalPlan::SubqueryAlias(alias) => {
            let columns = alias.input.schema().columns();
            columns.into_iter().map(Expr::Column).collect()
        }
        LogicalPlan::TableScan(scan) => {
            return Ok(match scan_with_ends(scan, ends) {
                Some(scan) => Transformed::yes(LogicalPlan::TableScan(scan)),
                None => Transformed::no(plan),
            });
        }
        _ => return Ok(Transformed::no(plan)),
    };
    for end in &mut ends {
        let key = mem::take(&mut end.key).transform_up(|expr| {
            let Expr::Column(column) = &expr else {
                return Ok(Transformed::no(expr));
            };
            let position = plan.schema().index_of_column(column)?;
            Ok(Transformed::yes(outputs[position].clone()))
        })?;
        end.key = key.data.unalias_nested().data;
    }
    plan.map_children(|input| push_down(input, ends.clone()))
}

/// The same scan of a copy of its table that has `ends`, if the table can use them.
fn scan_with_ends(scan: &TableScan, mut ends: Vec<End<()>>) -> Option<TableScan> {
    let provider = source_as_provider(&scan.source).ok()?;
    let table = provider.downcast_ref::<MongoTable>()?;
    // A table that has ends got them in an earlier pass of the optimizer.
    if ends.is_empty() || !table.spec.pushdown || !table.ends.is_empty() || scan.fetch.is_some() {
        return None;
    }
    for end in &mut ends {
        // An index can order only what is stored, so every key must be a column or a member of one.
        column_of(&end.key, table.columns())?;
        end.key = unnormalize_col(mem::take(&mut end.key));
    }
    let mut table = table.clone();
    table.ends = ends;
    Some(TableScan {
        source: provider_as_source(Arc::new(table)),
        ..scan.clone()
    })
}

#[cfg(test)]
mod tests {
    use datafusion::functions_aggregate::expr_fn::{max, min, sum};
    use datafusion::logical_expr::{ExprFunctionExt, col, lit};

    use super::*;

    #[test]
    fn only_a_plain_min_or_max_needs_just_one_end() {
        let filtered = max(col("n")).filter(col("n").lt(lit(5))).build().unwrap();
        let cases = [
            (min(col("n")), Some(SortOptions::new(false, false))),
            (
                max(col("n")).alias("m"),
                Some(SortOptions::new(true, false)),
            ),
            (sum(col("n")), None),
            (filtered, None),
        ];
        for (aggregate, expected) in cases {
            let order = end_of_aggregate(&aggregate).map(|end| end.order);
            assert_eq!(order, expected, "{aggregate}");
        }
    }
}
