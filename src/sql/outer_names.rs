//! Keeps a name in a subquery from binding to the outer query only because a sample lacks it.
//!
//! In `EXISTS (SELECT 1 FROM rare WHERE code = 3)`, `code` is the outer query's column unless
//! `rare` has one. Only all of the documents of `rare` can tell.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Statement as Sql, TableFactor, Visit, Visitor};

use crate::error::{Curable, Error, Result};
use crate::table::MongoTable;

/// The names that stand in subqueries with no table before them. A plan no longer shows that.
#[derive(Default)]
pub(super) struct BareNames {
    names: HashSet<String>,
    /// How many expressions and lateral joins lie around the place that is being visited.
    enclosing: usize,
    /// For each query around that place, whether it can see the columns of another.
    sees_outside: Vec<bool>,
}

impl BareNames {
    pub fn of(sql: &Sql) -> Self {
        let mut found = Self::default();
        let _ = sql.visit(&mut found);
        found
    }

    /// Fails if one of the names is bound to an outer query, and a table of its own may have it.
    ///
    /// The cure for that error infers the table from every document.
    pub fn check(&self, plan: &LogicalPlan) -> Result<()> {
        if self.names.is_empty() {
            return Ok(());
        }
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::Subquery(inner) = node {
                for name in self.bound_outside(&inner.subquery)? {
                    check_tables(&inner.subquery, &name)?;
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// Those of the names that `subquery` takes from a query around it.
    fn bound_outside(&self, subquery: &LogicalPlan) -> Result<Vec<String>> {
        let mut found = Vec::new();
        subquery.apply_with_subqueries(|node| {
            node.apply_expressions(|root| {
                root.apply(|expr| {
                    if let Expr::OuterReferenceColumn(_, column) = expr
                        && self.names.contains(&column.name)
                    {
                        found.push(column.name.clone());
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(found)
    }
}

/// Fails if a table that `subquery` reads may have a field `name` that is not among its columns.
fn check_tables(subquery: &LogicalPlan, name: &str) -> Result<()> {
    subquery.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = provider.downcast_ref::<MongoTable>()
            && table.may_hide(name)
        {
            let inner = &scan.table_name;
            let message = format!("{name} may be a field of {inner}, or the outer query's column");
            return Err(Error::invalid(message)
                .advise(format!(
                    "write the name of its table before it, as in t.{name}"
                ))
                .curable(Curable::Missing(name.to_owned()))
                .into());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn is_lateral(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Derived { lateral: true, .. })
}

impl Visitor for BareNames {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.sees_outside.push(self.enclosing > 0);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.sees_outside.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.enclosing += usize::from(is_lateral(factor));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.enclosing -= usize::from(is_lateral(factor));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        self.enclosing += 1;
        if let ast::Expr::Identifier(name) = expr
            && self.sees_outside.last() == Some(&true)
        {
            self.names.insert(name.value.clone());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.enclosing -= 1;
        ControlFlow::Continue(())
    }
}
