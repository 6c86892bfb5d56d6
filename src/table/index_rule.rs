//! Tells a scan that only the first rows of some order are needed. The sort or aggregate above it stays.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::MongoTable;
use crate::pushdown::column_of;
use crate::table::scan::{End, MAX_END_ROWS};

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
            Some(ends) => plan.map_children(|input| tell_scan(input, ends.clone())),
            None => Ok(Transformed::no(plan)),
        }
    }
}

fn needed_ends(plan: &LogicalPlan) -> Option<Vec<End<()>>> {
    let end = |key: &Expr, descending, nulls_first, rows| End {
        key: key.clone(),
        compiled: (),
        order: SortOptions {
            descending,
            nulls_first,
        },
        rows,
    };
    match plan {
        // Later keys only order ties, and the scan keeps all of those.
        LogicalPlan::Sort(sort) => {
            let (first, rows) = (
                sort.expr.first()?,
                sort.fetch
                    .filter(|rows| (1..=MAX_END_ROWS).contains(rows))?,
            );
            Some(vec![end(&first.expr, !first.asc, first.nulls_first, rows)])
        }
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
            let extreme = |expr: &Expr| match expr.clone().unalias_nested().data {
                Expr::AggregateFunction(call)
                    if call.params.filter.is_none()
                        && matches!(call.func.name(), "min" | "max") =>
                {
                    Some(end(
                        call.params.args.first()?,
                        call.func.name() == "max",
                        false,
                        1,
                    ))
                }
                _ => None,
            };
            aggregate.aggr_expr.iter().map(extreme).collect()
        }
        _ => None,
    }
}

/// Goes down only through nodes that keep every row.
fn tell_scan(plan: LogicalPlan, mut ends: Vec<End<()>>) -> Result<Transformed<LogicalPlan>> {
    let inputs: Vec<Expr> = match &plan {
        LogicalPlan::Projection(projection) => projection.expr.clone(),
        LogicalPlan::SubqueryAlias(alias) => alias
            .input
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect(),
        LogicalPlan::TableScan(scan) => {
            return Ok(with_ends(scan, ends).map_or(Transformed::no(plan), |scan| {
                Transformed::yes(LogicalPlan::TableScan(scan))
            }));
        }
        _ => return Ok(Transformed::no(plan)),
    };
    for end in &mut ends {
        let below = std::mem::take(&mut end.key).transform_up(|expr| match &expr {
            Expr::Column(column) => Ok(Transformed::yes(
                inputs[plan.schema().index_of_column(column)?].clone(),
            )),
            _ => Ok(Transformed::no(expr)),
        });
        end.key = below?.data.unalias_nested().data;
    }
    plan.map_children(|input| tell_scan(input, ends.clone()))
}

fn with_ends(scan: &TableScan, mut ends: Vec<End<()>>) -> Option<TableScan> {
    let provider = source_as_provider(&scan.source).ok()?;
    let table = provider
        .downcast_ref::<MongoTable>()
        .filter(|table| table.table.pushdown && table.ends.is_empty() && scan.fetch.is_none())?;
    for end in &mut ends {
        column_of(&end.key, &table.table.columns)?;
        end.key = unnormalize_col(std::mem::take(&mut end.key));
    }
    (!ends.is_empty()).then(|| TableScan {
        source: provider_as_source(Arc::new(MongoTable {
            ends,
            ..table.clone()
        })),
        ..scan.clone()
    })
}
