//! SQL views. DataFusion plans a view once, so one must be made again when a table under it is inferred again.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast::{self, CreateView};

use super::Session;
use crate::compat::literals::Comparisons;
use crate::error::Result;

pub(super) fn definition_of(table: &dyn TableProvider) -> Option<CreateView> {
    let Statement::Statement(sql) =
        DFParser::parse_sql(table.downcast_ref::<ViewTable>()?.definition()?)
            .ok()?
            .pop_front()?
    else {
        return None;
    };
    if let ast::Statement::CreateView(view) = *sql {
        Some(view)
    } else {
        None
    }
}

impl Session {
    /// DataFusion coerces a view's types at once, which would come before the literals had followed their columns.
    pub(super) async fn create_view(
        &self,
        statement: Statement,
        state: &SessionState,
    ) -> Result<()> {
        let mut plan = self.plan(statement, state).await?;
        if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
            view.input = Arc::new(
                ApplyFunctionRewrites::new(vec![Arc::new(Comparisons)])
                    .analyze(view.input.as_ref().clone(), state.config_options())?,
            );
        }
        self.context.execute_logical_plan(plan).await?;
        Ok(())
    }

    /// The tables that a statement reads, and the statements that make its views again, inner ones first.
    pub(super) async fn tables_and_views(
        &self,
        statement: &Statement,
        state: &SessionState,
    ) -> Result<(Vec<TableReference>, Vec<Statement>)> {
        let mut pending: Vec<_> = state
            .resolve_table_references(statement)?
            .into_iter()
            .map(|name| (name, Vec::new()))
            .collect();
        let (mut tables, mut views) = (Vec::new(), Vec::new());
        while let Some((name, mut outer)) = pending.pop() {
            match self.table(&name).await?.as_deref().and_then(definition_of) {
                // A view that was redefined in terms of its former self cannot be made again.
                Some(_) if outer.contains(&name) => return Ok((tables, Vec::new())),
                Some(view) => {
                    let query =
                        Statement::Statement(Box::new(ast::Statement::Query(view.query.clone())));
                    outer.push(name);
                    pending.extend(
                        state
                            .resolve_table_references(&query)?
                            .into_iter()
                            .map(|inner| (inner, outer.clone())),
                    );
                    views.insert(
                        0,
                        Statement::Statement(Box::new(ast::Statement::CreateView(CreateView {
                            or_replace: true,
                            if_not_exists: false,
                            ..view
                        }))),
                    );
                }
                None => tables.push(name),
            }
        }
        Ok((tables, views))
    }
}
