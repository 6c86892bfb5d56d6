//! DataFusion casts the timestamp in a call of `to_char` to nanoseconds.
//!
//! The function takes any unit, but type coercion picks the first of its signatures. Nanoseconds
//! end in 2262, so `to_char(t, '%Y')` fails on a `t` in the year 9999.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDFImpl};

use crate::functions::{ToChar, implementation};

/// Puts our `to_char` and `date_format` in place of DataFusion's. Anyone else's stays.
pub(super) fn register(state: &mut SessionState) -> Result<()> {
    for function in ToChar::family() {
        let present = state.scalar_functions().get(function.name());
        if present.is_none_or(|present| implementation::<ToCharFunc>(present).is_some()) {
            state.register_udf(Arc::new(function.into()))?;
        }
    }
    Ok(())
}

/// In a call of `to_char`, removes a cast that does nothing but change the unit to nanoseconds.
///
/// Returns whether `call` was changed.
pub(super) fn keep_unit(call: &mut ScalarFunction, schema: &DFSchema) -> bool {
    if implementation::<ToChar>(&call.func).is_none() {
        return false;
    }
    let Some(time) = call.args.first_mut() else {
        return false;
    };
    let Expr::Cast(cast) = time else {
        return false;
    };
    let Ok(DataType::Timestamp(_, zone)) = cast.expr.get_type(schema) else {
        return false;
    };
    if *cast.field.data_type() != DataType::Timestamp(TimeUnit::Nanosecond, zone) {
        return false;
    }
    *time = cast.expr.as_ref().clone();
    true
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{FAR_FUTURE, Wrong, assert_patched};

    #[tokio::test]
    async fn a_time_past_2262_is_formatted() {
        let sql = format!("SELECT to_char(t, '%Y%m%d') FROM {FAR_FUTURE}");
        assert_patched(&sql, Wrong::Error("Cannot cast Timestamp(ms"), "99990615").await;
    }
}
