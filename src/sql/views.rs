//! SQL views.
//!
//! DataFusion plans a view once, when it is created. So a view must be made again when a table
//! under it has been inferred again.

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{DFParser, Statement as Parsed};
use datafusion::sql::sqlparser::ast::{CreateView, Statement as Sql};

use super::{Planner, parsed};
use crate::compat::views::prepare_view;
use crate::error::Result;

/// What a statement reads, itself or through views.
#[derive(Default)]
pub(crate) struct Dependencies {
    pub tables: Vec<TableReference>,
    /// The statements that make its views again, inner ones first.
    pub views: Vec<Parsed>,
}

/// A name that is still to be looked up, with the views through which it was reached.
struct Reference {
    name: TableReference,
    within: Vec<TableReference>,
}

/// The statement that created `table`, if it is a view.
pub(super) fn definition_of(table: &dyn TableProvider) -> Option<CreateView> {
    let definition = table.downcast_ref::<ViewTable>()?.definition()?;
    let Parsed::Statement(sql) = DFParser::parse_sql(definition).ok()?.pop_front()? else {
        return None;
    };
    match *sql {
        Sql::CreateView(view) => Some(view),
        _ => None,
    }
}

impl Planner<'_> {
    pub(super) async fn plan_view(&self, create: Sql) -> Result<LogicalPlan> {
        let plan = self.plan_as_it_is(parsed(create)).await?;
        prepare_view(plan, self.state.config_options())
    }

    pub async fn dependencies(&self, statement: &Parsed) -> Result<Dependencies> {
        let mut pending = self.references(statement, &[])?;
        let mut found = Dependencies::default();
        while let Some(Reference { name, mut within }) = pending.pop() {
            let Some(view) = self.table(&name).await?.as_deref().and_then(definition_of) else {
                found.tables.push(name);
                continue;
            };
            // A view that was redefined in terms of its former self cannot be made again.
            if within.contains(&name) {
                found.views.clear();
                break;
            }
            within.push(name);
            pending.extend(self.references(&parsed(Sql::Query(view.query.clone())), &within)?);
            let again = CreateView {
                or_replace: true,
                if_not_exists: false,
                ..view
            };
            found.views.insert(0, parsed(Sql::CreateView(again)));
        }
        Ok(found)
    }

    fn references(&self, statement: &Parsed, within: &[TableReference]) -> Result<Vec<Reference>> {
        let names = self.state.resolve_table_references(statement)?;
        Ok(names
            .into_iter()
            .map(|name| Reference {
                name,
                within: within.to_vec(),
            })
            .collect())
    }
}
