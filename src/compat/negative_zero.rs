//! DataFusion's `IN` compares floats by their bits, while its `=` holds -0.0 equal to 0.0.
//!
//! So for an `x` of -0.0, `x = 0` is true and `x IN (0, 1, 2, 3)` is false.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

/// Adds -0.0 to a list that has a zero and is searched for a float. Returns whether it did.
pub(super) fn add_to(in_list: &mut InList, schema: &DFSchema) -> bool {
    let Ok(data_type) = in_list.expr.get_type(schema) else {
        return false;
    };
    if !data_type.is_floating() || !in_list.list.iter().any(is_zero) {
        return false;
    }
    in_list.list.push(lit(-0.0));
    true
}

/// Whether `item` is a literal positive zero, of any numeric type.
fn is_zero(item: &Expr) -> bool {
    let Some(value) = item.as_literal() else {
        return false;
    };
    value.data_type().is_numeric()
        && value
            .cast_to(&DataType::Float64)
            .is_ok_and(|float| float == ScalarValue::from(0.0))
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{Wrong, assert_patched};

    #[tokio::test]
    async fn in_agrees_with_equals() {
        let sql = "SELECT x = 0, x IN (0, 1, 2, 3), x IN (1, 2, 3, 4) FROM (VALUES (-0.0)) t(x)";
        assert_patched(sql, Wrong::Rows("true false false"), "true true false").await;
    }
}
