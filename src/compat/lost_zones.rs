//! DataFusion's type coercion drops the zone of an instant that meets a date.
//!
//! It casts both to a timestamp with no zone, which leaves the instant as a time in UTC. So in
//! Shanghai, midnight on 2 February less `DATE '2023-02-02'` is minus eight hours, and not zero.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::{Cast, ExprSchemable};

/// Makes a cast that drops an instant's zone give the time on that zone's clocks.
///
/// Returns whether `cast` was changed.
pub(super) fn keep_wall_clock(cast: &mut Cast, schema: &DFSchema) -> bool {
    if !matches!(cast.field.data_type(), DataType::Timestamp(_, None)) {
        return false;
    }
    let Ok(DataType::Timestamp(_, Some(_))) = cast.expr.get_type(schema) else {
        return false;
    };
    let wall_clock = to_local_time().call(vec![cast.expr.as_ref().clone()]);
    *cast = Cast::new(Box::new(wall_clock), cast.field.data_type().clone());
    true
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{MIDNIGHT, Wrong, assert_patched};

    #[tokio::test]
    async fn an_instant_meets_a_date_on_its_own_clocks() {
        let sql = format!("SELECT date_part('epoch', t - DATE '2023-02-02') FROM {MIDNIGHT}");
        assert_patched(&sql, Wrong::Rows("-28800.0"), "0.0").await;
    }
}
