//! DataFusion optimizes a prepared statement before any analyzer rule has seen it.
//!
//! By then its subqueries have become joins and its constants have been folded, so the other
//! patches come too late: a prepared `9223372036854775807 + 1` still wraps around.

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

/// A context for `PREPARE`, `EXECUTE` and `DEALLOCATE` that keeps each plan as it is given.
///
/// The plan that `EXECUTE` gives back is then analyzed and optimized like any other.
pub(crate) fn store_for(state: &SessionState) -> SessionContext {
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    SessionContext::new_with_state(builder.with_optimizer_rules(Vec::new()).build())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::testing::{MENDED, rows, stock};

    #[tokio::test]
    async fn a_prepared_plan_is_kept_as_it_was_written() {
        let is_folded = async |context: SessionContext| {
            rows(&context, "PREPARE p AS SELECT 20 + 22").await;
            let frame = context.sql("EXECUTE p").await.unwrap();
            frame.logical_plan().to_string().contains("42")
        };
        assert!(is_folded(stock()).await, "{MENDED}");
        assert!(!is_folded(store_for(&stock().state())).await);
    }
}
