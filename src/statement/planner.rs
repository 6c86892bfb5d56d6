//! Gives each statement of a user's own DataFusion context a [`StatementContext`].

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use super::StatementContext;

/// Makes `state` plan every statement with a context that all of its scans and writes share.
pub(crate) fn with_statement_contexts(state: SessionState) -> SessionState {
    let inner = state.query_planner().clone();
    if (&*inner as &dyn Any).is::<StatementPlanner>() {
        return state;
    }
    SessionStateBuilder::new_from_existing(state)
        .with_query_planner(Arc::new(StatementPlanner { inner }))
        .build()
}

/// The context's own planner, called with a new [`StatementContext`] where there is none yet.
#[derive(Debug)]
struct StatementPlanner {
    inner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for StatementPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match session.as_any().downcast_ref::<SessionState>() {
            Some(state) if StatementContext::find(state.config()).is_none() => {
                let mut state = state.clone();
                StatementContext::default().attach(&mut state);
                self.inner.create_physical_plan(plan, &state).await
            }
            _ => self.inner.create_physical_plan(plan, session).await,
        }
    }
}
