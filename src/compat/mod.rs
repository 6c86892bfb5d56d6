//! Patches for what DataFusion gets wrong, one to a file.

pub(crate) mod digits;
pub(crate) mod errors;
pub(crate) mod file_sizes;
pub(crate) mod literals;
pub(crate) mod merge_joins;
pub(crate) mod times;
pub(crate) mod to_timestamp;
pub(crate) mod types;

use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionContext;
use std::sync::Arc;

use crate::error::Result;
use crate::table::session_zone;

/// Installs every patch on `context`, in the time zone that it has.
pub fn install(context: &SessionContext) -> Result<()> {
    let patched = patch(context.state())?;
    *context.state_ref().write() = patched;
    Ok(())
}

/// The state with every patch, in the time zone that it has.
pub(crate) fn patch(state: SessionState) -> Result<SessionState> {
    let zone = &session_zone(state.config_options())?;
    let mut rules: Vec<_> = state.physical_optimizers().to_vec();
    let guarded = Arc::new(merge_joins::GuardedProjections::default());
    rules
        .iter_mut()
        .filter(|rule| rule.name() == guarded.name())
        .for_each(|rule| *rule = guarded.clone());
    rules.insert(0, Arc::new(file_sizes::FileSizes));
    let mut state = SessionStateBuilder::new_from_existing(state)
        .with_type_planner(Arc::new(types::Types(zone.clone())))
        .with_physical_optimizer_rules(rules)
        .build();
    state.register_udf(Arc::new(times::Now::new(zone).into()))?;
    state.register_udf(Arc::new(times::DateTrunc::new().into()))?;
    for function in to_timestamp::ToTimestamp::family(zone) {
        state.register_udf(Arc::new(function.into()))?;
    }
    state.add_analyzer_rule(Arc::new(times::CoercedTimes));
    state.register_function_rewrite(Arc::new(literals::Comparisons))?;
    Ok(state)
}
