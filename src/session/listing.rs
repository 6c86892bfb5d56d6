//! Fetches the names that a query of `information_schema` needs, and no others: its `columns` samples all it is shown.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use super::Session;
use crate::error::Result;

fn reads_information_schema(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => scan.table_name.schema() == Some("information_schema"),
        LogicalPlan::SubqueryAlias(alias) => reads_information_schema(&alias.input),
        _ => false,
    }
}

/// The text that `predicate` requires a column to equal.
fn required(predicate: &Expr, column: &str) -> Option<String> {
    split_conjunction(predicate)
        .into_iter()
        .find_map(|part| match part {
            Expr::BinaryExpr(equal)
                if equal.op == Operator::Eq && equal.left.try_as_col()?.name == column =>
            {
                Some(equal.right.as_literal()?.try_as_str()??.to_owned())
            }
            _ => None,
        })
}

impl Session {
    pub(super) async fn list_tables_for(&self, plan: &LogicalPlan) -> Result<()> {
        let mut scans = Vec::new();
        plan.apply_with_subqueries(|node| {
            scans.push(match node {
                LogicalPlan::Filter(filter) if reads_information_schema(&filter.input) => (
                    required(&filter.predicate, "table_schema"),
                    required(&filter.predicate, "table_name"),
                ),
                _ if reads_information_schema(node) => (None, None),
                _ => return Ok(TreeNodeRecursion::Continue),
            });
            Ok(TreeNodeRecursion::Jump)
        })?;
        let (database, collection) = match &scans[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            _ => (None, None),
        };
        for catalog in &self.catalogs {
            catalog
                .list(database.as_deref(), collection.as_deref())
                .await?;
        }
        Ok(())
    }
}
