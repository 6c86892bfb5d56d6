//! `PREPARE`, in which a parameter has only the type that it is declared with.

use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, Prepare, Statement as PlanStatement};
use datafusion::sql::sqlparser::ast::{self, Statement as Sql};

use super::{Planner, parsed};
use crate::error::{Result, refuse};

/// The head of a `PREPARE` statement.
pub(super) struct Preparing {
    name: ast::Ident,
    /// The types of `$1`, `$2` and so on, if they are declared.
    data_types: Vec<ast::DataType>,
}

impl Planner<'_> {
    /// Prepares a query whose parameters have no declared types, so that each keeps its value's.
    ///
    /// DataFusion would give `$1` in `qty * $1` the type of `qty`, and so cut 1.5 to 1.
    pub(super) async fn plan_untyped_prepare(&self, prepare: &Sql) -> Result<LogicalPlan> {
        let mut plan = self.plan_as_it_is(parsed(prepare.clone())).await?;
        if let LogicalPlan::Statement(PlanStatement::Prepare(prepared)) = &mut plan {
            prepared.fields.clear();
        }
        Ok(plan)
    }

    /// Prepares the same plan that the write would have by itself.
    ///
    /// DataFusion would give a parameter the type of the column that it fills, and so cut 3.7 to 3
    /// before our conversion saw it.
    pub(super) async fn plan_prepared_write(
        &self,
        name: &ast::Ident,
        data_types: &[ast::DataType],
        write: &Sql,
    ) -> Result<LogicalPlan> {
        let preparing = Preparing {
            name: name.clone(),
            data_types: data_types.to_vec(),
        };
        let planner = Planner {
            preparing: Some(&preparing),
            ..*self
        };
        let input = Arc::new(planner.plan(&parsed(write.clone())).await?);
        // DataFusion plans the name and the types, around a stand-in for the write.
        let stand_in = Sql::Query(Box::new(super::copy::parse_query("SELECT 1")?));
        let head = self.prepare(&preparing, stand_in).await?;
        Ok(LogicalPlan::Statement(PlanStatement::Prepare(Prepare {
            input,
            ..head
        })))
    }

    /// The rows of a query whose parameters have the declared types.
    pub(super) async fn plan_prepared_query(
        &self,
        preparing: &Preparing,
        query: Sql,
    ) -> Result<LogicalPlan> {
        Ok(Arc::unwrap_or_clone(
            self.prepare(preparing, query).await?.input,
        ))
    }

    async fn prepare(&self, preparing: &Preparing, query: Sql) -> Result<Prepare> {
        let statement = Sql::Prepare {
            name: preparing.name.clone(),
            data_types: preparing.data_types.clone(),
            statement: Box::new(query),
        };
        match self.plan_as_it_is(parsed(statement)).await? {
            LogicalPlan::Statement(PlanStatement::Prepare(prepare)) => Ok(prepare),
            _ => refuse!("this statement cannot be prepared"),
        }
    }
}
